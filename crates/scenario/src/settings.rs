//! Lists of `KEY=VALUE` settings: grids of them, and writing them into a scenario's text.

use std::str::FromStr;

use toml_edit::{DocumentMut, InlineTable, Item, Value};

use crate::quote;

const MOST_VALUES: usize = 10_000;

/// One key and its values, written as `policy.reserve=0,1,2` or `site.east.nodes=4..12`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Axis {
    /// As in `--set`.
    pub key: String,
    /// At least one, each as it was written.
    pub values: Vec<String>,
}

impl FromStr for Axis {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (key, list) =
            text.split_once('=').ok_or("write KEY=V1,V2,..., such as policy.reserve=0,1,2")?;
        let (mut depth, mut quoted, mut values) = (0_i32, None, Vec::new());
        let ends_value = |c: char| {
            match (c, quoted) {
                ('"' | '\'', None) => quoted = Some(c),
                (_, Some(mark)) => quoted = Some(mark).filter(|mark| *mark != c),
                ('[' | '{', _) => depth += 1,
                (']' | '}', _) => depth -= 1,
                _ => {}
            }
            c == ',' && depth == 0 && quoted.is_none()
        };
        for value in list.split(ends_value).map(str::trim) {
            let range = value
                .split_once("..")
                .map(|(from, to)| from.parse::<u32>().ok().zip(to.parse::<u32>().ok()));
            match range {
                Some(Some((from, to))) if from <= to => values
                    .extend((from..=to).take(MOST_VALUES + 1).map(|number| number.to_string())),
                Some(_) if value.starts_with(|c: char| c.is_ascii_digit()) => {
                    return Err(format!(
                        "{} is not a range of whole numbers, such as 2..8; list other values with commas",
                        quote(value)
                    ));
                }
                _ if value.is_empty() => {
                    return Err("a value is missing; take out the extra comma".into());
                }
                _ => values.push(value.to_owned()),
            }
            if values.len() > MOST_VALUES {
                return Err(format!("a key may have {MOST_VALUES} values; list fewer"));
            }
        }
        Ok(Self { key: key.trim().to_owned(), values })
    }
}

impl Axis {
    /// The setting for one of its values.
    pub fn setting(&self, value: usize) -> String {
        format!("{}={}", self.key, self.values[value])
    }

    /// How many points a grid has, or `u64::MAX` if it has more.
    pub fn points(axes: &[Self]) -> u64 {
        axes.iter().fold(1, |points, axis| points.saturating_mul(axis.values.len() as u64))
    }

    /// Which value of each axis a point of the grid has. The first axis changes fastest.
    pub fn point(axes: &[Self], mut number: u64) -> Vec<usize> {
        let next = |axis: &Self| {
            let (count, rest) = (axis.values.len() as u64, number);
            number /= count;
            (rest % count) as usize
        };
        axes.iter().map(next).collect()
    }
}

/// A setting's value as JSON. As on the command line, a bare word is text.
pub fn setting_value(text: &str) -> serde_json::Value {
    let parsed = toml::de::ValueDeserializer::parse(text).ok();
    parsed
        .and_then(|value| serde::Deserialize::deserialize(value).ok())
        .unwrap_or_else(|| text.into())
}

/// A scenario's text with these settings in it, and its comments kept. `None` if it is not TOML.
pub fn with_settings(text: &str, settings: &[String]) -> Option<String> {
    let mut document: DocumentMut = text.parse().ok()?;
    for (key, value) in settings.iter().filter_map(|setting| setting.split_once('=')) {
        let mut here = document.as_item_mut();
        for step in key.trim().split('.') {
            let named = (0..)
                .map_while(|index: usize| here.get(index))
                .position(|item| item.get("name").and_then(Item::as_str) == Some(step));
            if named.is_none() && !here.is_table_like() {
                *here = InlineTable::new().into();
            }
            here = match named {
                Some(index) => here.get_mut(index)?,
                None => here.get_mut(step)?,
            };
        }
        *here = value.trim().parse::<Value>().unwrap_or_else(|_| value.trim().into()).into();
    }
    Some(document.to_string())
}
