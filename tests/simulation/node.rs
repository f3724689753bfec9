//! Simulates a worker's process, by running the real session on a simulated machine.

use muster_proto::wire::Request;
use muster_proto::{Code, Refusal, WorkerName};
use muster_worker::session::{Reply, Session};

use crate::machine::Computer;
use crate::shared::LEASE;

/// Names one request of one worker, so that its reply finds its way back.
#[derive(Clone, Copy, PartialEq)]
pub struct RequestId {
    /// The place of the worker among all.
    pub node: usize,
    number: u64,
}

/// A machine, with or without a worker running on it.
enum Process {
    Running(Box<Session<Computer>>),
    /// No worker runs. The machine's keepers go on, and the next worker starts at this time.
    Down(Box<Computer>, u64),
}

pub struct Node {
    pub name: WorkerName,
    /// It is absent only while it changes from one state to the other.
    process: Option<Process>,
    last_request: RequestId,
    /// When it gives up its last request, if that has had no reply yet.
    reply_deadline: Option<u64>,
    pub frozen_until: u64,
    pub cut_until: u64,
    pub lossy_until: u64,
}

impl Node {
    pub fn new(node: usize, computer: Computer) -> Node {
        Node {
            name: computer.name.clone(),
            process: Some(Process::Down(Box::new(computer), 0)),
            last_request: RequestId { node, number: 0 },
            reply_deadline: None,
            frozen_until: 0,
            cut_until: 0,
            lossy_until: 0,
        }
    }

    /// Returns its worker's session, if a worker runs.
    pub fn session(&mut self) -> Option<&mut Session<Computer>> {
        match &mut self.process {
            Some(Process::Running(session)) => Some(session),
            _ => None,
        }
    }

    /// Whether its worker runs, and has nothing to do.
    pub fn is_idle(&self) -> bool {
        matches!(&self.process, Some(Process::Running(session)) if session.host.due(true).is_none())
    }

    /// Returns when it next has something to do.
    pub fn due(&self, now: u64) -> Option<u64> {
        let times = match self.process.as_ref()? {
            Process::Down(computer, start) => [computer.due(false), Some(*start), None],
            Process::Running(session) if now < self.frozen_until => {
                [session.host.due(false), Some(self.frozen_until), None]
            }
            Process::Running(session) if session.host.holds_up_heartbeats() => {
                [session.host.due(true), None, None]
            }
            Process::Running(session) => {
                let next_request = session.due().map(|due| session.host.shared().time_of(due));
                [session.host.due(true), next_request, self.reply_deadline]
            }
        };
        times.into_iter().flatten().min()
    }

    /// Does what is due at `now`, and returns the request that it sends.
    pub fn step(&mut self, now: u64) -> Option<(RequestId, Request)> {
        if let Some(Process::Down(computer, start)) = &mut self.process {
            computer.step(false);
            if now >= *start {
                self.start_worker();
            }
        }
        let is_awake = now >= self.frozen_until;
        let session = self.session()?;
        for token in session.host.step(is_awake) {
            session.handle_event(token);
        }
        if std::mem::take(&mut session.host.has_news) {
            session.wake();
        }
        if !is_awake || session.host.holds_up_heartbeats() {
            return None;
        }
        if self.reply_deadline.is_some_and(|deadline| deadline <= now) {
            let timed_out = Refusal::new(Code::TimedOut, "no coordinator answers", "try again");
            self.receive_reply(self.last_request, Err(timed_out));
        }
        let outgoing = self.session()?.step().unwrap()?;
        self.last_request.number += 1;
        self.reply_deadline = Some(now + outgoing.timeout.as_millis() as u64);
        Some((self.last_request, outgoing.request))
    }

    /// Takes a reply, unless it comes too late.
    pub fn receive_reply(&mut self, request: RequestId, reply: Result<Reply, Refusal>) {
        if request != self.last_request || self.reply_deadline.take().is_none() {
            return;
        }
        let Some(session) = self.session() else {
            return;
        };
        let is_in_contact = reply.is_ok();
        if !session.handle_reply(reply).unwrap() {
            return;
        }
        muster_worker::session::Host::save_receipts(&mut session.host);
        let is_restart = session.is_restarting() && is_in_contact;
        let longest_pause = if is_restart { 50 } else { LEASE };
        let until = session.host.shared().draw_time(1..longest_pause);
        self.end_worker(until, is_restart);
    }

    fn start_worker(&mut self) {
        if let Some(Process::Down(mut computer, _)) = self.process.take() {
            let recovered = computer.boot();
            self.process = Some(Process::Running(Box::new(Session::new(
                *computer, recovered,
            ))));
        }
    }

    /// Ends the worker's process, if there is one. The next starts at `until`. A restart in place, in
    /// contact with the coordinator, is no excuse for losing an attempt.
    pub fn end_worker(&mut self, until: u64, is_restart: bool) {
        let Some(Process::Running(session)) =
            self.process.take_if(|it| matches!(it, Process::Running(_)))
        else {
            return;
        };
        let mut computer = session.host;
        computer
            .shared()
            .trace(|| format!("{} ends, until {until}", self.name));
        computer.lose_worker(is_restart);
        if !is_restart {
            computer.shared().judge.worker_has_fault(&self.name, until);
        }
        self.process = Some(Process::Down(Box::new(computer), until));
        self.reply_deadline = None;
        self.frozen_until = 0;
    }
}
