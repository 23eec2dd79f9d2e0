//! How a standby on another machine can go on with its leader's clock, from having watched its writes.
//!
//! Times are microseconds on each machine's own clock.

use std::collections::VecDeque;

use sublet_ledger::DRIFT;

/// The old leader's clock is ahead of this machine's by at least `shift`, and by at most `doubt` more.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Succession {
    pub boot: String,
    pub shift: i64,
    pub doubt: u64,
}

/// One of the leader's writes. Only `sent` is by the leader's clock.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Sighting {
    pub writes: u64,
    pub sent: i64,
    pub first_answered: i64,
    pub last_asked: i64,
}

/// The last three of one term.
#[derive(Debug, Default)]
pub(crate) struct Sightings {
    term: String,
    boot: Option<String>,
    latest: VecDeque<Sighting>,
}

impl Sightings {
    pub fn note(&mut self, term: &str, boot: Option<&str>, mut new: Sighting) {
        if self.term != term {
            *self =
                Self { term: term.into(), boot: boot.map(str::to_owned), latest: VecDeque::new() };
        }
        if let Some(same) = self.latest.pop_back_if(|last| last.writes == new.writes) {
            new.first_answered = same.first_answered;
        }
        self.latest.push_back(new);
        self.latest.drain(..self.latest.len().saturating_sub(3));
    }

    /// The last write was sent before it was seen, and after the one before it had landed. That had
    /// not happened while a still earlier one was seen.
    pub fn succession(&self, now: i64) -> Option<Succession> {
        let last = self.latest.back()?;
        let earliest = self.latest.iter().rfind(|it| it.writes + 2 <= last.writes)?.last_asked;
        let drift = (now - earliest) / DRIFT as i64;
        let doubt = (last.first_answered - earliest + 2 * drift).try_into().ok()?;
        Some(Succession {
            boot: self.boot.clone()?,
            shift: last.sent - last.first_answered - drift,
            doubt,
        })
    }
}

#[test]
fn the_true_shift_is_within_the_bounds_however_late_a_write_lands() {
    let (shift, mut sightings) = (7_000_000, Sightings::default());
    // Each is sent, lands and is last looked at, in milliseconds. The third is slow to land.
    for (writes, [sent, lands, looked]) in
        (1..).zip([[0, 10, 490], [500, 510, 3900], [1000, 4000, 9000]])
    {
        assert_eq!(sightings.succession(1000 * sent), None);
        for time in [lands, looked].map(|time| 1000 * time) {
            sightings.note(
                "term",
                Some("boot"),
                Sighting {
                    writes,
                    sent: 1000 * sent + shift,
                    first_answered: time,
                    last_asked: time,
                },
            );
        }
    }
    let found = sightings.succession(9_000_000).unwrap();
    assert!(
        (found.shift..=found.shift + found.doubt as i64).contains(&shift)
            && found.doubt < 3_600_000,
        "{found:?}"
    );
}
