//! Takes out of a command's output what differs from one run or machine to the next.

use std::sync::LazyLock;

use regex_lite::Regex;
use serde_json::Value;

use crate::lab::Lab;

#[derive(Clone, Copy, PartialEq)]
pub enum Figures {
    Repeatable,
    /// They depend on the clock, so only their places and types are kept.
    Measured,
}

/// A free port has five digits. Fixed ones, such as 7100, have four and stay.
pub static ADDRESS: LazyLock<Regex> = LazyLock::new(|| pattern(r"127\.0\.0\.1:\d{5}"));

fn pattern(text: &str) -> Regex {
    Regex::new(text).unwrap()
}

/// Replaces addresses, instants, ids, paths and the version.
pub fn particulars(text: &str, lab: &Lab) -> String {
    static PATTERNS: LazyLock<[(Regex, &str); 4]> = LazyLock::new(|| {
        [
            (ADDRESS.clone(), "127.0.0.1:[any]"),
            (pattern(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?Z?"), "[instant]"),
            (pattern(r"\b[0-9a-f]{32}\b"), "[trace]"),
            (pattern(r"sublet-sublet-[0-9a-f]{8}"), "[project]"),
        ]
    });
    let folder = lab.path("").canonicalize().unwrap();
    let text = text.replace(folder.to_str().unwrap(), "[folder]");
    let text = text.replace(concat!('"', env!("CARGO_PKG_VERSION"), '"'), "\"[version]\"");
    PATTERNS.iter().fold(text, |text, (pattern, mask)| pattern.replace_all(&text, *mask).into())
}

/// Replaces each number or length of time, the padding that follows from its width, and what a check found.
pub fn figures_of_table(text: &str) -> String {
    static PATTERNS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
        let figure = r"-?\d+([.,]\d+)*(e-?\d+)?([dhms]( \d+[hms])*)?";
        [pattern(&format!(r"(?m)(^|[ (]){figure}\b")), pattern("  +"), pattern("  passed  .*")]
    });
    let [figure, padding, finding] = &*PATTERNS;
    let masked = figure.replace_all(&text.replace("127.0.0.1", "[host]"), "$1#").into_owned();
    finding.replace_all(&padding.replace_all(&masked, "  "), "  passed  [text]").into_owned()
}

pub fn json(mut result: Value, command: &str, figures: Figures) -> String {
    mask(&mut result, command, figures);
    layout(&result, "")
}

fn mask(value: &mut Value, command: &str, figures: Figures) {
    let measured_checks = command == "validate" && figures == Figures::Measured;
    match value {
        Value::Number(number) if figures == Figures::Measured => {
            *value = if number.is_f64() { "[number]" } else { "[integer]" }.into();
        }
        // The last digits depend on the order of a sum, and a residual is nothing but those.
        Value::Number(number) if number.is_f64() => {
            let exact = number.as_f64().filter(|exact| exact.abs() > 1e-9).unwrap_or(0.0);
            *value = format!("{exact:.5e}").parse::<f64>().unwrap().into();
        }
        Value::Array(items) => items.iter_mut().for_each(|item| mask(item, command, figures)),
        Value::Object(fields) => {
            for (name, field) in fields {
                match name.as_str() {
                    "scenario" if field.is_object() && command != "check" => {
                        *field = "[as `check` gives it]".into();
                    }
                    // A slow machine is warned of.
                    "warnings" if field.is_array() && figures == Figures::Measured => {
                        *field = "[list]".into();
                    }
                    "detail" if field.is_string() && measured_checks => {
                        *field = "[text]".into();
                    }
                    _ => mask(field, command, figures),
                }
            }
        }
        _ => {}
    }
}

/// Gives each field a line, but keeps a list of plain values or pairs on one.
fn layout(value: &Value, indent: &str) -> String {
    let inner = format!("{indent}  ");
    let (lines, [open, close]): (Vec<String>, _) = match value {
        Value::Object(fields) if !fields.is_empty() => {
            let line = |(name, field)| format!("{inner}{name:?}: {}", layout(field, &inner));
            (fields.iter().map(line).collect(), ['{', '}'])
        }
        Value::Array(items) if items.iter().any(Value::is_object) => {
            let line = |item| format!("{inner}{}", layout(item, &inner));
            (items.iter().map(line).collect(), ['[', ']'])
        }
        plain => return plain.to_string(),
    };
    format!("{open}\n{}\n{indent}{close}", lines.join(",\n"))
}
