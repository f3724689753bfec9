//! Tests of how a card's use is divided, with made-up readings.
use super::*;
use crate::gpu::nvml::Memory;

const RESERVED_MIB: u64 = 500;
const FIRST: Token = Token([1; 16]);
const SECOND: Token = Token([2; 16]);
/// No process of this machine has such an id, as is true of the host's ids in a container.
const HOST_PID: u32 = 5_000_000;

/// A card of 24 GiB, which is read once a second.
struct TestCard {
    usage: CardUsage,
    now: Instant,
    mode: Mode,
}

fn computing(mib: Option<u64>) -> Process {
    Process {
        mib,
        computes: true,
    }
}

fn drawing(mib: u64) -> Process {
    Process {
        mib: Some(mib),
        computes: false,
    }
}

impl TestCard {
    fn new() -> TestCard {
        TestCard {
            usage: CardUsage::default(),
            now: Instant::now(),
            mode: Mode::Shared,
        }
    }

    fn read(&mut self, used_mib: u64, load: u32, processes: &[(u32, Process)]) {
        self.now += Duration::from_secs(1);
        let used_mib = used_mib + RESERVED_MIB;
        let reading = Reading {
            memory: Memory {
                total_mib: 24 << 10,
                used_mib,
                reserved_mib: RESERVED_MIB,
                is_unified: false,
            },
            processes: processes.iter().copied().collect(),
            utilisation: Some(load),
            mode: Some(self.mode),
            ..Reading::default()
        };
        self.usage.record(reading, self.now);
    }

    /// Starts an attempt whose keeper is this test's parent, so that this test's process is the attempt's.
    fn start(&mut self, token: Token, share_mib: u64) {
        self.usage.add(
            token,
            AttemptUsage::new(std::os::unix::process::parent_id(), share_mib, true),
        );
    }

    fn live(&self, token: Token) -> Option<(u64, bool)> {
        self.usage
            .live(token)
            .map(|vram| (vram.peak_mib, vram.steady))
    }
}

#[test]
fn only_a_computation_competes_for_an_idle_card() {
    let competing = |used_mib, load, processes: &[(u32, Process)]| {
        let mut card = TestCard::new();
        card.read(used_mib, load, processes);
        assert_eq!(card.usage.external_mib, used_mib + RESERVED_MIB);
        card.usage.external_mib - card.usage.status().background_mib
    };
    assert_eq!(
        competing(3_000, 2, &[(HOST_PID, drawing(3_000))]),
        0,
        "a desktop"
    );
    assert_eq!(competing(3_000, 0, &[]), 0, "a little unlisted memory");
    assert_eq!(
        competing(3_000, 0, &[(HOST_PID, computing(Some(3_000)))]),
        3_000,
        "a resting computation"
    );
    assert_eq!(
        competing(3_000, 0, &[(HOST_PID, computing(None))]),
        3_000,
        "a computation with no size"
    );
    assert_eq!(
        competing(3_000, 70, &[]),
        3_000,
        "a busy computation in another container"
    );
    assert_eq!(
        competing(15_000, 0, &[]),
        15_000,
        "a large one in another container"
    );
    assert_eq!(
        competing(22_000, 0, &[(HOST_PID, drawing(22_000))]),
        22_000,
        "a renderer that fills the card"
    );
}

#[test]
fn an_attempt_without_sizes_is_measured_by_the_growth_of_the_card() {
    for processes in [vec![], vec![(std::process::id(), computing(None))]] {
        let mut card = TestCard::new();
        card.read(700, 0, &[]);
        card.start(FIRST, 4_000);
        card.read(6_700, 50, &processes);
        assert_eq!(card.live(FIRST), Some((6_000, false)));
        assert_eq!(card.usage.external_mib, 700 + RESERVED_MIB);
    }
}

#[test]
fn in_a_container_the_first_attempt_is_measured_and_the_next_is_taken_at_its_share() {
    let desktop = (HOST_PID, drawing(900));
    let first = (HOST_PID + 1, computing(Some(5_000)));
    let mut card = TestCard::new();
    card.read(900, 0, &[desktop]);
    card.start(FIRST, 6_000);
    card.read(5_900, 50, &[desktop, first]);
    card.start(SECOND, 6_000);
    card.read(
        9_900,
        50,
        &[desktop, first, (HOST_PID + 2, computing(Some(4_000)))],
    );
    assert_eq!(
        (card.live(FIRST), card.live(SECOND)),
        (Some((5_000, false)), None)
    );
    assert_eq!(card.usage.external_mib, 900 + RESERVED_MIB);
}

#[test]
fn a_desktops_load_makes_no_peak_steady_where_loads_are_not_given_by_process() {
    let processes = [
        (HOST_PID, drawing(400)),
        (std::process::id(), computing(Some(600))),
    ];
    let mut card = TestCard::new();
    card.read(400, 3, &processes[..1]);
    card.start(FIRST, 24 << 10);
    (0..10).for_each(|_| card.read(1_000, 6, &processes));
    assert_eq!(card.live(FIRST), Some((600, false)));
    (0..4).for_each(|_| card.read(1_000, 60, &processes));
    assert_eq!(card.live(FIRST), Some((600, true)));
}

#[test]
fn an_exclusive_card_is_barred_by_any_outsider_but_opened_by_an_mps_server() {
    let status = |processes: &[(u32, Process)]| {
        let mut card = TestCard {
            mode: Mode::Exclusive,
            ..TestCard::new()
        };
        card.read(400, 0, processes);
        let status = card.usage.status();
        (status.is_exclusive, status.unusable.is_some())
    };
    assert_eq!(status(&[(HOST_PID, drawing(400))]), (true, false));
    assert_eq!(status(&[(HOST_PID, computing(Some(400)))]), (true, true));
    assert_eq!(status(&[(HOST_PID, computing(Some(28)))]), (false, false));
}

fn unused_ms(card: &TestCard, token: Token) -> Option<u64> {
    card.usage.measured(token)?.for_heartbeat().unused_ms
}

#[test]
fn an_attempt_does_not_use_a_card_that_has_only_a_desktops_load() {
    let mut card = TestCard::new();
    card.read(300, 3, &[(HOST_PID, drawing(300))]);
    card.start(FIRST, 4_000);
    let processes = [
        (HOST_PID, drawing(300)),
        (std::process::id(), computing(Some(2_000))),
    ];
    for (load, expected) in [(0, 1_000), (3, 2_000), (4, 0), (0, 1_000)] {
        card.read(2_300, load, &processes);
        assert_eq!(unused_ms(&card, FIRST), Some(expected), "at {load}%");
    }
}

#[test]
fn a_neighbours_load_is_not_an_attempts_use_unless_it_cannot_be_traced() {
    let mut card = TestCard::new();
    card.read(0, 0, &[]);
    card.start(FIRST, 4_000);
    card.usage
        .add(SECOND, AttemptUsage::new(HOST_PID, 4_000, false));
    let own = (std::process::id(), computing(Some(2_000)));
    let unused = |card: &TestCard| [FIRST, SECOND].map(|token| unused_ms(card, token));
    card.read(2_000, 90, &[own]);
    assert_eq!(unused(&card), [Some(0), Some(1_000)]);
    card.read(3_000, 90, &[own, (HOST_PID + 1, computing(Some(1_000)))]);
    assert_eq!(unused(&card), [Some(0), Some(0)]);
}
