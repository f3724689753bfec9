//! Forwards ports of this machine's loopback to those of a shell's worker. Each connection has a channel.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use muster_client::Client;
use muster_client::channel::Channel;
use muster_proto::channel::{Stream, Target};
use muster_proto::{JobId, Refusal, limits};

/// One `--port`.
#[derive(Clone, Copy)]
struct Forward {
    here: u16,
    there: u16,
}

fn parse_forward(text: &str) -> Result<Forward, String> {
    let (here, there) = text.split_once(':').unwrap_or((text, text));
    match (here.parse(), there.parse()) {
        (Ok(here @ 1..), Ok(there @ 1..)) => Ok(Forward { here, there }),
        _ => Err("give a port such as 8888, or yours and the worker's as in 9000:8888".to_owned()),
    }
}

impl Forward {
    fn listen(self) -> Result<TcpListener, Refusal> {
        TcpListener::bind((Ipv4Addr::LOCALHOST, self.here)).map_err(|error| {
            Refusal::bad_input(
                format!(
                    "cannot listen on port {} of this machine: {error}",
                    self.here
                ),
                format!(
                    "choose another for this end, as in --port OTHER:{}",
                    self.there
                ),
            )
        })
    }
}

/// The flag that forwards ports.
#[derive(clap::Args)]
pub struct Ports {
    /// Reach this port of the worker at localhost, as for Jupyter. HERE:THERE gives it another number here
    #[arg(long = "port", value_name = "PORT", value_parser = parse_forward)]
    forwards: Vec<Forward>,
}

impl Ports {
    /// Returns the flags that ask for the same ports again, each after a space.
    pub fn flags(&self) -> String {
        let flag = |&Forward { here, there }: &Forward| {
            if here == there {
                format!(" --port {here}")
            } else {
                format!(" --port {here}:{there}")
            }
        };
        self.forwards.iter().map(flag).collect()
    }

    /// Refuses a port that is taken. It is not held yet, since the shell may come to run on this machine.
    pub fn check(&self) -> Result<(), Refusal> {
        self.forwards
            .iter()
            .try_for_each(|forward| forward.listen().map(drop))
    }

    /// Forwards the ports for as long as this process runs. `machine` is the worker's.
    pub fn forward(
        &self,
        client: &Client,
        job: JobId,
        unit: &str,
        machine: &str,
    ) -> Result<(), Refusal> {
        for &forward in &self.forwards {
            let Forward { here, there } = forward;
            if here == there && machine == muster_worker::machine_id() {
                errln!("port {here} needs no forwarding: the shell runs on this machine");
                continue;
            }
            let listener = forward.listen()?;
            errln!("localhost:{here} leads to port {there} of the worker");
            let client = client.clone();
            let unit = unit.to_owned();
            thread::spawn(move || {
                accept_all(&listener, there, || Channel::new(&client, job, &unit))
            });
        }
        Ok(())
    }
}

/// Carries each connection on a thread. One past the limit on channels is closed at once.
fn accept_all(
    listener: &TcpListener,
    port: u16,
    new_channel: impl Fn() -> Result<Channel, Refusal>,
) {
    let connections = Arc::new(());
    for socket in listener.incoming().flatten() {
        if Arc::strong_count(&connections) <= limits::CHANNELS
            && let Ok(channel) = new_channel()
        {
            let counted = connections.clone();
            thread::spawn(move || {
                carry(&socket, channel, port);
                drop(counted);
            });
        }
    }
}

/// Carries one connection until both directions have ended, or one has failed.
fn carry(socket: &TcpStream, channel: Channel, port: u16) {
    // A refusal is not shown, since a browser that reconnects would print it all over the terminal.
    let Ok(Some(_)) = channel.open(&Target::Port(port)) else {
        return;
    };
    socket.set_nodelay(true).ok();
    let sender = channel.clone();
    thread::scope(|scope| {
        scope.spawn(move || {
            if send(socket, &sender).is_err() {
                sender.close();
            }
        });
        let ended = match receive(socket, &channel) {
            Ok(()) => Shutdown::Write,
            Err(_) => Shutdown::Both,
        };
        socket.shutdown(ended).ok();
    });
    channel.close();
}

fn send(mut socket: &TcpStream, channel: &Channel) -> anyhow::Result<()> {
    let mut buffer = vec![0; limits::CHANNEL_PART_BYTES];
    let mut offset = 0;
    loop {
        let length = socket.read(&mut buffer)?;
        channel.write(&mut offset, &buffer[..length], length == 0)?;
        if length == 0 {
            return Ok(());
        }
    }
}

fn receive(mut socket: &TcpStream, channel: &Channel) -> anyhow::Result<()> {
    let mut offset = 0;
    loop {
        let output = channel.read(Stream::Output, &mut offset, &|_| {})?;
        socket.write_all(&output.bytes)?;
        if output.end.is_some() {
            return Ok(());
        }
    }
}
