//! Lays out a pool's activity as lines of text. What matters least stands at the right, where a narrow terminal cuts.

use muster_proto::api::{Activity, CardActivity, CardHolder, QueuedJob, WorkerState};
use muster_proto::text;

use crate::show::{Table, or_empty};

const BAR_CELLS: u32 = 5;
/// A shorter rest of a GPU is not worth a remark.
const UNUSED_SHOWN_AFTER_MS: u64 = 60_000;
const NAME_BYTES: usize = 24;

/// One line of the output, in which users' text is already escaped.
pub struct Line {
    pub text: String,
    pub is_heading: bool,
}

impl Line {
    fn new(text: impl Into<String>) -> Line {
        Line {
            text: text.into(),
            is_heading: false,
        }
    }
}

/// Returns a summary, the table of GPUs and the queue.
pub fn lines(activity: &Activity) -> Vec<Line> {
    let mut lines = vec![Line::new(summary(activity))];
    if !activity.cards.is_empty() {
        append_table(&mut lines, card_table(&activity.cards));
    }
    if activity.queue.is_empty() {
        lines.extend([Line::new(""), Line::new("nothing runs or waits")]);
    } else {
        append_table(&mut lines, queue_table(&activity.queue));
    }
    if activity.jobs_left_out > 0 {
        let more = text::count(activity.jobs_left_out, "more job");
        lines.push(Line::new(format!("and {more}")));
    }
    lines
}

fn append_table(lines: &mut Vec<Line>, table: Table) {
    lines.push(Line::new(""));
    for (position, text) in table.into_lines().into_iter().enumerate() {
        lines.push(Line {
            text,
            is_heading: position == 0,
        });
    }
}

fn summary(activity: &Activity) -> String {
    let is_present = |card: &&CardActivity| card.worker_state != WorkerState::Lost;
    let cards = || activity.cards.iter().filter(is_present);
    let held = cards().filter(|card| !card.holders.is_empty()).count();
    let gpus = match cards().count() {
        0 => "no GPU".to_owned(),
        all => format!("{held} of {} held", text::count(all, "GPU")),
    };
    format!(
        "{gpus}, {} of {} in use, on {}",
        activity.slots_used,
        text::count(activity.slots, "slot"),
        text::count(activity.workers, "worker")
    )
}

/// Returns a row for each GPU, and one more for each further unit that shares it.
fn card_table(cards: &[CardActivity]) -> Table {
    let mut table = Table::new([
        "GPU", "busy", "memory", "owner", "unit", "for", "note", "model",
    ]);
    for card in cards {
        let first = card.holders.first();
        let mut notes = card_notes(card);
        notes.extend(first.map(holder_notes).unwrap_or_default());
        let is_free = notes.is_empty();
        let [owner, unit, time] = match first {
            Some(holder) => holder_cells(holder),
            None => ["-", if is_free { "free" } else { "-" }, "-"].map(str::to_owned),
        };
        table.row([
            format!("{}:{}", card.worker, card.index),
            load(card.load.utilisation),
            memory(card),
            owner,
            unit,
            time,
            notes.join("; "),
            card.gpu.name.clone(),
        ]);
        for holder in card.holders.iter().skip(1) {
            let blanks = [const { String::new() }; 3];
            let rest = [holder_notes(holder).join("; "), String::new()];
            table.row(blanks.into_iter().chain(holder_cells(holder)).chain(rest));
        }
    }
    table
}

fn holder_cells(holder: &CardHolder) -> [String; 3] {
    [
        holder.owner.clone(),
        format!("{}/{}", holder.job, holder.unit),
        whole_seconds(holder.held_ms),
    ]
}

fn holder_notes(holder: &CardHolder) -> Vec<String> {
    let mut notes = Vec::new();
    if let Some(unused_ms) = holder.unused_ms.filter(|&ms| ms >= UNUSED_SHOWN_AFTER_MS) {
        notes.push(format!("unused {}", whole_seconds(unused_ms)));
    }
    if let Some(share) = holder.vram_mib {
        notes.push(format!("{} share", text::mib(share)));
    }
    notes
}

fn card_notes(card: &CardActivity) -> Vec<String> {
    let mut notes = Vec::new();
    if card.worker_stopped {
        notes.push("worker stopped".to_owned());
    } else if card.worker_state != WorkerState::Up {
        notes.push(format!("worker {}", card.worker_state));
    }
    if card.worker_state != WorkerState::Lost {
        notes.extend(card.load.problem.clone().or(card.load.note.clone()));
    }
    notes
}

fn load(percent: Option<u32>) -> String {
    let Some(percent) = percent else {
        return "unknown".to_owned();
    };
    let filled = (percent.min(100) * BAR_CELLS + 50) / 100;
    let bar: String = (0..BAR_CELLS)
        .map(|cell| if cell < filled { '█' } else { '░' })
        .collect();
    format!("{bar} {percent:3}%")
}

fn memory(card: &CardActivity) -> String {
    let gib = |mib: u64| mib as f64 / 1024.0;
    let used = match card.load.used_mib {
        Some(used_mib) => format!("{:.1}", gib(used_mib)),
        None => "?".to_owned(),
    };
    format!("{used:>4}/{:.0} GiB", gib(card.gpu.memory_mib))
}

fn queue_table(queue: &[QueuedJob]) -> Table {
    let mut table = Table::new([
        "job",
        "owner",
        "name",
        "running",
        "pending",
        "ready",
        "waited",
        "priority",
        "next asks",
    ]);
    for job in queue {
        let next = job.next.as_ref();
        let waited = if job.held {
            "held".to_owned()
        } else {
            or_empty(next.map(|next| whole_seconds(next.waited_ms)))
        };
        let priority = next.map(|next| next.priority);
        table.row([
            job.job.to_string(),
            job.owner.clone(),
            text::clip(&job.name, NAME_BYTES),
            job.running.to_string(),
            job.pending.to_string(),
            job.ready.to_string(),
            waited,
            or_empty(priority.filter(|&priority| priority != 0)),
            or_empty(next.map(|next| &next.asks)),
        ]);
    }
    table
}

fn whole_seconds(millis: u64) -> String {
    text::duration((millis / 1000).max(1) * 1000)
}
