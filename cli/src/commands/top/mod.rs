//! `muster top`: shows every GPU, who has it and how busy it is, and the queue.
//!
//! On a terminal, three threads wait for the pool, for keys and for signals, and the main thread draws. So a pool
//! that does not answer delays no key, and every way out passes the one place that restores the terminal.

mod screen;
mod tables;

use std::io::{self, IsTerminal, Read};
use std::process::ExitCode;
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use muster_client::Client;
use muster_proto::api::Activity;
use muster_proto::{Refusal, features};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGWINCH};
use signal_hook::iterator::Signals;

use super::print_result;
use crate::{CommandResult, Global, show, submission};
use screen::Screen;

const REFRESH_EVERY: Duration = Duration::from_secs(1);

/// Something that makes the screen change.
enum Input {
    Answer(Result<Activity, Refusal>),
    /// The user wants to see this many lines further down.
    Scroll(isize),
    Signal(i32),
    Quit,
}

pub fn run(global: &Global) -> CommandResult {
    let client = global.connect()?;
    submission::check_features(&client, [features::TOP])?;
    let activity = fetch(&client)?;
    let is_dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
    if io::stdout().is_terminal() && !is_dumb && !global.json {
        return watch(global, client, activity);
    }
    print_result(global, &activity, || {
        for line in tables::lines(&activity) {
            outln!("{}", line.text)?;
        }
        Ok(())
    })
}

fn fetch(client: &Client) -> Result<Activity, Refusal> {
    client.get("/activity", &[])
}

/// Keeps the screen current until the user ends it.
fn watch(global: &Global, client: Client, mut activity: Activity) -> CommandResult {
    let (inputs, next_input) = mpsc::sync_channel(0);
    let signals = Signals::new([SIGWINCH, SIGTSTP, SIGINT, SIGTERM, SIGHUP, SIGQUIT])?;
    let mut screen = Screen::open()?;
    forward_signals(signals, inputs.clone());
    if io::stdin().is_terminal() {
        forward_keys(inputs.clone());
    }
    keep_fetching(global.clone(), client, inputs);

    let mut trouble = None;
    loop {
        let time = show::time(activity.at);
        let status = match &trouble {
            None => time,
            Some(message) => format!("stale since {time}: {message}"),
        };
        screen.draw(&tables::lines(&activity), &status)?;
        match next_input.recv()? {
            Input::Answer(Ok(newer)) => {
                activity = newer;
                trouble = None;
            }
            Input::Answer(Err(refusal)) => trouble = Some(refusal.message),
            Input::Scroll(lines) => screen.scroll(lines),
            Input::Signal(SIGWINCH) => {}
            Input::Signal(SIGTSTP) => {
                drop(screen);
                signal_hook::low_level::emulate_default_handler(SIGTSTP)?;
                screen = Screen::open()?;
            }
            Input::Signal(signal) => return Ok(ExitCode::from(128 + signal as u8)),
            Input::Quit => return Ok(ExitCode::SUCCESS),
        }
    }
}

fn forward_signals(mut signals: Signals, inputs: SyncSender<Input>) {
    thread::spawn(move || {
        let mut received = signals.forever();
        received.try_for_each(|signal| inputs.send(Input::Signal(signal)).ok())
    });
}

fn forward_keys(inputs: SyncSender<Input>) {
    thread::spawn(move || {
        let mut previous = 0;
        for key in io::stdin().lock().bytes().map_while(Result::ok) {
            // An arrow key is `ESC [` or `ESC O`, and then a letter.
            let input = match (std::mem::replace(&mut previous, key), key) {
                (_, b'q') => Input::Quit,
                (_, b'k') | (b'[' | b'O', b'A') => Input::Scroll(-1),
                (_, b'j') | (b'[' | b'O', b'B') => Input::Scroll(1),
                _ => continue,
            };
            inputs.send(input).ok();
        }
    });
}

/// Asks the pool again and again. It outlasts a restart of the coordinator, but starts no local pool that was stopped.
fn keep_fetching(global: Global, client: Client, inputs: SyncSender<Input>) {
    thread::spawn(move || {
        let mut connected = Some(client);
        let mut fetch_once = || {
            let client = match connected.take() {
                Some(client) => client,
                None => global.connect_if_running()?.ok_or_else(|| {
                    Refusal::unavailable("the pool is not running", "start it again")
                })?,
            };
            // A client that repeats a request would start the local pool for it.
            client.retry_until(Some(Instant::now()));
            let activity = fetch(&client)?;
            connected = Some(client);
            Ok(activity)
        };
        loop {
            thread::sleep(REFRESH_EVERY);
            if inputs.send(Input::Answer(fetch_once())).is_err() {
                return;
            }
        }
    });
}
