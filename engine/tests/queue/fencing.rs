//! Which of two coordinators gives way, and when one stays silent.

use std::time::{Duration, Instant};

use muster_engine::fence::{Epoch, Fence, PingMeaning, Rival};
use muster_proto::ids::PoolKey;

fn fence(key: u8, number: u64, tie_break: u64) -> Fence {
    Fence::new(PoolKey([key; 32]), Epoch { number, tie_break }, 1_000)
}

#[test]
fn of_two_coordinators_exactly_one_gives_way() {
    let now = Instant::now();
    for (loser, winner, rival) in [
        (fence(1, 5, 9), fence(1, 6, 0), Rival::Successor),
        (fence(1, 5, 0), fence(1, 5, 1), Rival::Successor),
        (fence(2, 6, 0), fence(1, 5, 0), Rival::OtherPool),
    ] {
        assert_eq!(
            loser.read_ping(&winner.ping(7), now),
            PingMeaning::GiveWay(rival)
        );
        assert_eq!(winner.read_ping(&loser.ping(7), now), PingMeaning::Nothing);
        assert_eq!(winner.read_ping(&winner.ping(7), now), PingMeaning::Echo(7));
    }
}

#[test]
fn a_coordinator_gives_way_to_one_that_knows_no_epochs() {
    let meaning = fence(1, 5, 0).read_ping(b"17", Instant::now());
    assert_eq!(meaning, PingMeaning::GiveWay(Rival::OlderRelease));
}

#[test]
fn after_a_lost_connection_no_lease_time_passes_until_it_has_listened() {
    let back = Instant::now();
    let mut own = fence(1, 5, 0);
    own.note_reconnection(back);
    let until = back + Duration::from_millis(300);
    assert_eq!(own.listens_until(back), Some(until));
    assert_eq!(own.read_ping(&own.ping(1), back), PingMeaning::Nothing);
    assert_eq!(own.listens_until(until), None);
    assert_eq!(own.read_ping(&own.ping(2), until), PingMeaning::Echo(2));
}
