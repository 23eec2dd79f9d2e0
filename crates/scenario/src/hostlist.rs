//! Host lists as Slurm writes them: `g[01-16,20],login[1-2]`.
//!
//! The size is checked before anything is expanded, so `g[1-999999999]` is refused at once.

use std::num::IntErrorKind;

use crate::error::quote;
use crate::limits::{NAME_BYTES, POOL_NODES};

/// The names in a list, in its order.
pub fn expand(list: &str) -> Result<Vec<String>, String> {
    let mut names = Vec::new();
    let mut in_brackets = false;
    let patterns = list.split(|c: char| {
        in_brackets = (in_brackets || c == '[') && c != ']';
        !in_brackets && (c == ',' || c.is_whitespace())
    });
    for pattern in patterns.filter(|pattern| !pattern.is_empty()) {
        names.extend(expand_pattern(pattern, POOL_NODES - names.len())?);
    }
    Ok(names)
}

fn expand_pattern(pattern: &str, room: usize) -> Result<Vec<String>, String> {
    let malformed = || format!("{} is not a host list; write it like g[01-16,20]", quote(pattern));
    let too_many = || format!("a pool may have at most {POOL_NODES} nodes; split it into several");
    let too_long = || format!("a node's name may have at most {NAME_BYTES} characters; shorten it");
    let mut names = vec![String::new()];
    let mut rest = pattern;
    while let Some((text, after)) = rest.split_once('[') {
        let (ranges, after) = after.split_once(']').ok_or_else(malformed)?;
        let mut longer = Vec::new();
        for range in ranges.split(',').map(str::trim) {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let width = first.len();
            let number = |digits: &str| match digits.parse::<u128>() {
                Err(error) if *error.kind() == IntErrorKind::PosOverflow => Err(too_many()),
                number => number.map_err(|_| malformed()),
            };
            let (first, last) = (number(first)?, number(last)?);
            let count = last.checked_sub(first).ok_or_else(malformed)?.min(room as u128) + 1;
            if longer.len() as u128 + count * names.len() as u128 > room as u128 {
                return Err(too_many());
            }
            if names[0].len() + text.len() + width > NAME_BYTES {
                return Err(too_long());
            }
            for name in &names {
                longer.extend((first..=last).map(|number| format!("{name}{text}{number:0width$}")));
            }
        }
        (names, rest) = (longer, after);
    }
    if names.len() > room {
        return Err(too_many());
    }
    if names[0].len() + rest.len() > NAME_BYTES {
        return Err(too_long());
    }
    Ok(names.into_iter().map(|name| name + rest).collect())
}

#[cfg(test)]
mod tests {
    use super::expand;

    #[test]
    fn ranges_keep_their_padding_and_multiply() {
        assert_eq!(expand("g[08-10,12], login").unwrap(), ["g08", "g09", "g10", "g12", "login"]);
        assert_eq!(expand("r[1-2]n[1-2]x").unwrap(), ["r1n1x", "r1n2x", "r2n1x", "r2n2x"]);
    }

    #[test]
    fn bad_and_huge_lists_are_refused() {
        for list in ["g[1-", "g[]", "g[5-1]", "g[a-b]"] {
            assert!(expand(list).unwrap_err().contains("not a host list"), "{list}");
        }
        for list in ["n[1-99999999999]", "a[1-999]b[1-999]", &format!("n[1-{}]", "9".repeat(50))] {
            assert!(expand(list).unwrap_err().contains("at most 100000 nodes"), "{list}");
        }
    }
}
