//! The jobs whose comment is `sublet:ORG/ID`.

use crate::Brokered;

/// The comment comes last, since it may hold anything.
pub(super) const FORMAT: &str = "--format=%T|%V|%k";
/// The states of squeue's manual from which a job does not run again. One that is requeued is pending.
pub(super) const ENDED: [&str; 9] = [
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
];

pub(super) fn read(printed: &str) -> Vec<Brokered> {
    let job = |line: &str| {
        let mut fields = line.splitn(3, '|');
        let (state, submitted, comment) =
            (fields.next()?, fields.next()?.parse().ok()?, fields.next()?);
        let (consumer, id) = comment
            .split_whitespace()
            .find_map(|word| word.strip_prefix("sublet:"))?
            .rsplit_once('/')?;
        let organisation = consumer.split('/').next()?.to_owned();
        Some(Brokered { organisation, id: id.into(), submitted, has_ended: ENDED.contains(&state) })
    };
    printed.lines().filter_map(job).collect()
}

#[test]
fn an_id_is_found_among_other_words_and_with_a_group() {
    let found = read(
        "RUNNING|5|a|b sublet:cms/top/run-1 c\nPENDING|6|(null)\nFAILED|7|sublet:cms/2\nFAILED|8|sublet:3\n",
    );
    let found = Vec::from_iter(
        found.iter().map(|job| (&*job.organisation, &*job.id, job.submitted, job.has_ended)),
    );
    assert_eq!(found, [("cms", "run-1", 5, false), ("cms", "2", 7, true)]);
}
