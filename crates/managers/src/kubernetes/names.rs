//! sublet's names, spelt as Kubernetes allows. One that it allows already stays as it is.

use sublet_policy::Seed;

const LABEL_BYTES: usize = 63;
/// With room for a digest, within the 63 bytes of the label that repeats a node's name.
const KEPT_BYTES: usize = 50;

/// The digest keeps apart names that differ only in what had to go.
fn respelt(name: &str) -> String {
    let letters =
        name.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' });
    let letters: String = letters.take(KEPT_BYTES).collect();
    let digest = Seed(0).of(name).0 as u32;
    format!("{}-{digest:08x}", letters.trim_matches('-')).trim_start_matches('-').to_owned()
}

fn has_plain_ends(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(is_plain) && text.ends_with(is_plain)
}

pub(super) fn label_value(name: &str) -> String {
    if name.len() <= LABEL_BYTES && has_plain_ends(name) { name.to_owned() } else { respelt(name) }
}

pub(super) fn node_name(name: &str) -> String {
    let is_allowed = name.len() <= LABEL_BYTES
        && name.split('.').all(has_plain_ends)
        && !name.contains(|c: char| c == '_' || c.is_ascii_uppercase());
    if is_allowed { name.to_owned() } else { respelt(name) }
}

/// Whether `node_name` could have made this of a node that was borrowed from `owner`.
pub(super) fn may_be_of(node: &str, owner: &str) -> bool {
    let respelt = owner.to_ascii_lowercase().replace('_', "-");
    let has_digest = node
        .rsplit('-')
        .next()
        .is_some_and(|end| end.len() == 8 && u32::from_str_radix(end, 16).is_ok());
    node.starts_with(&format!("{owner}."))
        || (has_digest && node.starts_with(&format!("{}-", respelt.trim_start_matches('-'))))
}

#[test]
fn a_name_changes_only_if_it_must_and_stays_apart_from_others() {
    assert_eq!((&*label_value("Big_jobs"), &*node_name("west.k-1")), ("Big_jobs", "west.k-1"));
    let awkward = ["_a", "a_", "-", "_", &"a".repeat(64), &"a".repeat(65)];
    let spelt = std::collections::BTreeSet::from_iter(awkward.map(label_value));
    assert_eq!(spelt.len(), awkward.len());
    assert!(spelt.iter().all(|name| node_name(name) == *name), "{spelt:?}");
    assert_ne!(node_name("West.k1"), node_name("west.k1"));
}
