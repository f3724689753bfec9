//! A command on a real pseudo-terminal, with a test at its keyboard.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Command;
use std::sync::mpsc::{self, Receiver};

use muster_proto::channel::Window;
use muster_worker::keeper::terminal;
use rustix::termios::{LocalModes, tcgetattr};

use super::{DEADLINE, Process};

pub struct Terminal {
    pub process: Process,
    master: File,
    output: Receiver<Vec<u8>>,
    /// What has been shown since the last words that were expected.
    unread: String,
}

impl Terminal {
    /// Starts `command` on a terminal of 30 rows and 100 columns.
    pub fn start(mut command: Command) -> Terminal {
        let window = Window {
            rows: 30,
            columns: 100,
        };
        let master = File::from(terminal::start_on_terminal(&mut command, window).unwrap());
        let process = Process(command.env("TERM", "xterm").spawn().unwrap());
        let (sender, output) = mpsc::channel();
        let mut screen = master.try_clone().unwrap();
        std::thread::spawn(move || {
            let mut part = [0; 4096];
            while let Ok(length @ 1..) = screen.read(&mut part) {
                sender.send(part[..length].to_vec()).ok();
            }
        });
        Terminal {
            process,
            master,
            output,
            unread: String::new(),
        }
    }

    pub fn press(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
    }

    /// Waits until `words` are shown, and returns what came before them.
    #[track_caller]
    pub fn expect(&mut self, words: &str) -> String {
        loop {
            if let Some((before, after)) = self.unread.split_once(words) {
                let before = before.to_owned();
                self.unread = after.to_owned();
                return before;
            }
            match self.output.recv_timeout(DEADLINE) {
                Ok(part) => self.unread += &String::from_utf8_lossy(&part),
                Err(_) => panic!("`{words}` was not shown, but:\n{:.3000}", self.unread),
            }
        }
    }

    /// Waits until the terminal is raw, so that what is typed next goes to the other end alone.
    pub fn await_connection(&self) {
        super::wait_until("the terminal is raw", || self.is_raw());
    }

    pub fn is_raw(&self) -> bool {
        !tcgetattr(&self.master)
            .unwrap()
            .local_modes
            .contains(LocalModes::ICANON)
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        terminal::resize(&self.master, Window { rows, columns }).unwrap();
    }
}
