//! Channels: the streams between a user and a running attempt, behind `shell`, `attach` and `exec`.
//!
//! A client makes calls, and the attempt's keeper answers them. The coordinator and the worker only pass them
//! on, so either may restart. Every call is safe to repeat, because it names its place in the stream.
//! Calls and answers are [frames](super::wire::encode), whose raw bytes are the stream's.

use serde::{Deserialize, Serialize};

use crate::formats::is_default;
use crate::{Timestamp, Token};

/// The size of a terminal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window {
    /// Its height.
    pub rows: u16,
    /// Its width.
    pub columns: u16,
}

impl Default for Window {
    fn default() -> Self {
        Window {
            rows: 24,
            columns: 80,
        }
    }
}

/// How the command of an interactive unit is connected to its user.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Console {
    /// Whether the command gets pipes in place of a terminal.
    #[serde(skip_serializing_if = "is_default")]
    pub is_piped: bool,
    /// The size that the terminal has until somebody attaches.
    #[serde(skip_serializing_if = "is_default")]
    pub window: Window,
    /// How long it may go unused, in place of [`super::limits::SHELL_IDLE_MS`].
    #[serde(skip_serializing_if = "is_default")]
    pub idle_ms: Option<u64>,
    /// The folder in which it runs, in place of a working folder. Only the local pool's worker follows this.
    #[serde(skip_serializing_if = "is_default")]
    pub folder: Option<String>,
}

/// What a client asks of a running attempt.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    /// The channel's number, which the client draws at random before it opens the channel.
    pub channel: u64,
    /// What is to be done.
    pub action: Action,
}

/// What can be done with a channel.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// Connects the channel. The answer is [`Answer::Opened`].
    Open(Target),
    /// Asks for output, and waits a while if there is none. The answer is [`Answer::Output`].
    Read {
        /// Which output.
        stream: Stream,
        /// How much of it the client has received.
        offset: u64,
    },
    /// Sends input, in the raw bytes. The answer is [`Answer::Written`].
    Write {
        /// Where the bytes begin in the input.
        offset: u64,
        /// Whether the input ends with these bytes.
        is_last: bool,
    },
    /// Changes the size of the terminal.
    Resize(Window),
    /// Sends INT to a command that has no terminal.
    Interrupt,
    /// Gives the channel up. A command that was started for it gets HUP, and the unit's own goes on.
    Close,
}

/// What a channel leads to.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    /// The command of an interactive unit. Whoever was attached to it before is detached.
    Console {
        /// The size of the client's terminal, if it has one.
        window: Option<Window>,
    },
    /// A new command, in the unit's folder and environment.
    Command {
        /// The program and its arguments.
        argv: Vec<String>,
        /// The size of the terminal that it gets. Without one it gets pipes.
        window: Option<Window>,
        /// The value of `TERM` for that terminal.
        term: Option<String>,
    },
    /// A TCP port on the worker's loopback.
    Port(u16),
}

/// One of a channel's two outputs. A terminal and a port have only the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stream {
    /// Standard output.
    Output,
    /// Standard error.
    Errors,
}

/// A keeper's answer to a [`Call`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    /// The attempt's command does not run at this moment, so nothing was done.
    NotRunning,
    /// The channel is connected.
    Opened(Opened),
    /// The raw bytes are the next output, if there is any.
    Output {
        /// Where they begin. If that is past the offset that was asked for, the bytes between were dropped.
        offset: u64,
        /// Present if the output ends with these bytes.
        end: Option<Exit>,
    },
    /// The input has been taken up to this offset. The client sends the rest again.
    Written(u64),
    /// The call was carried out.
    Done,
}

/// What a client must know of a channel that it has opened.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Opened {
    /// Whether it leads to a terminal.
    pub is_terminal: bool,
    /// Where to begin reading standard output and standard error.
    pub offsets: [u64; 2],
    /// Tells the worker's machine from others, so that no port is forwarded to itself.
    pub machine: String,
}

/// How the command of a channel ended. A port has neither field.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exit {
    /// Its exit code, unless a signal killed it.
    pub code: Option<i32>,
    /// The signal that killed it.
    pub signal: Option<i32>,
}

/// A call as a keeper gets it, after the coordinator has checked its caller.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Delivery {
    /// The lease of the attempt for which it is meant.
    pub token: Token,
    /// The name of the caller's token.
    pub caller: String,
    /// Whether the caller owns the job. Any other caller is an admin.
    pub is_owner: bool,
    /// The call.
    pub call: Call,
}

/// The calls that wait for a worker. The raw bytes are the frames of their [`Delivery`]s, end to end.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Calls {
    /// The random number of this start of the coordinator, within which calls are numbered.
    pub relay: u64,
    /// The number of each call, its attempt's lease, and the size of its frame.
    pub calls: Vec<(u64, Token, usize)>,
}

/// A receipt's record of a command that `muster exec` ran in the attempt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exec {
    /// The name of the token that ran it.
    pub by: String,
    /// The start of its command line. It is empty in the entry that counts those which no longer fit the list.
    pub command: String,
    /// When it was first run, by the worker's clock.
    pub at: Timestamp,
    /// How often it was run.
    pub times: u32,
}
