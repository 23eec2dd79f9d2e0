//! A TOML document in which every value knows where it came from, so that overrides can be
//! applied to it and each fault still names its own line or flag.

use std::sync::Arc;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::Error;
use crate::error::suggest;

#[derive(Debug, Clone)]
pub(crate) struct Item {
    pub value: Value,
    pub file: Arc<str>,
    pub line: Option<usize>,
}

#[derive(Debug, Clone)]
pub(crate) enum Value {
    Text(String),
    Number(f64),
    Flag(bool),
    List(Vec<Item>),
    Table(Vec<(String, Item)>),
}

/// Turns byte offsets into lines. An override has no lines.
struct Source {
    file: Arc<str>,
    line_ends: Option<Vec<usize>>,
}

impl Source {
    fn line(&self, offset: usize) -> Option<usize> {
        Some(self.line_ends.as_ref()?.partition_point(|&end| end < offset) + 1)
    }

    fn item(&self, value: Value, offset: usize) -> Item {
        Item { value, file: self.file.clone(), line: self.line(offset) }
    }

    fn table(&self, table: &DeTable<'_>) -> Value {
        let entries = table.iter().map(|(key, value)| {
            let item = Item { line: self.line(key.span().start), ..self.convert(value) };
            (key.get_ref().to_string(), item)
        });
        Value::Table(entries.collect())
    }

    fn convert(&self, spanned: &Spanned<DeValue<'_>>) -> Item {
        let value = match spanned.get_ref() {
            DeValue::String(text) => Value::Text(text.to_string()),
            DeValue::Datetime(moment) => Value::Text(moment.to_string()),
            DeValue::Integer(integer) => Value::Number(
                i128::from_str_radix(integer.as_str(), integer.radix())
                    .map_or(f64::INFINITY, |integer| integer as f64),
            ),
            DeValue::Float(float) => Value::Number(float.as_str().parse().unwrap_or(f64::NAN)),
            DeValue::Boolean(flag) => Value::Flag(*flag),
            DeValue::Array(items) => Value::List(items.iter().map(|i| self.convert(i)).collect()),
            DeValue::Table(table) => self.table(table),
        };
        self.item(value, spanned.span().start)
    }
}

impl Item {
    pub fn parse(text: &str, file: &str) -> Result<Self, Error> {
        let line_ends = text.match_indices('\n').map(|(offset, _)| offset).collect();
        let source = Source { file: file.into(), line_ends: Some(line_ends) };
        match DeTable::parse(text) {
            Ok(table) => Ok(Self { line: None, ..source.item(source.table(table.get_ref()), 0) }),
            Err(error) => {
                let line = error.span().and_then(|span| source.line(span.start));
                let written = line.and_then(|line| text.lines().nth(line - 1)).unwrap_or_default();
                let key = written.split_once('=').map_or("", |(key, _)| key.trim());
                let remedy = match written.contains(['\u{a0}', '“', '”', '‘', '’']) {
                    true => "retype its curly quotes and no-break spaces as plain ones",
                    false if error.message().contains("duplicate") => {
                        "it is there already, so merge the two"
                    }
                    false => "correct the TOML (text and times such as \"10m\" need quotes)",
                };
                let message = format!(
                    "{} in {}; {remedy}",
                    error.message().trim_end(),
                    crate::error::quote(written.trim())
                );
                Err(Error { line, ..Error::new(file, message).at_key(key) })
            }
        }
    }

    /// Applies `KEY=VALUE`. A list of tables is entered by name, as in `site.east.nodes=4`.
    pub fn set(&mut self, setting: &str) -> Result<(), Error> {
        const DEEPEST: usize = 16;
        let source = Source { file: format!("--set {setting}").into(), line_ends: None };
        let fault = |message: String| Error::new(&*source.file, message);
        let steps_and_text = setting
            .split_once('=')
            .map(|(key, text)| (key.trim().split('.').collect::<Vec<_>>(), text.trim()))
            .filter(|(steps, _)| steps.len() <= DEEPEST && !steps.contains(&""));
        let Some((steps, text)) = steps_and_text else {
            return Err(fault("write KEY=VALUE, such as policy.reserve=1".to_owned()));
        };
        let mut here = self;
        for step in steps {
            here = here.enter(step, &source).map_err(fault)?;
        }
        // A shell strips quotes, so a bare word such as 10m is text.
        *here = match DeValue::parse(text) {
            Ok(value) => source.convert(&value),
            Err(_) => source.item(Value::Text(text.to_owned()), 0),
        };
        Ok(())
    }

    fn enter(&mut self, step: &str, source: &Source) -> Result<&mut Self, String> {
        if !matches!(self.value, Value::List(_) | Value::Table(_)) {
            // As in `policy.lease.exponential=50` over a fixed term.
            *self = source.item(Value::Table(Vec::new()), 0);
        }
        match &mut self.value {
            Value::Table(entries) => {
                let index = entries.iter().position(|(key, _)| key == step).unwrap_or_else(|| {
                    entries.push((step.to_owned(), source.item(Value::Table(Vec::new()), 0)));
                    entries.len() - 1
                });
                Ok(&mut entries[index].1)
            }
            Value::List(items) => match items.iter().position(|item| item.name() == Some(step)) {
                Some(index) => Ok(&mut items[index]),
                None => Err(format!(
                    "nothing there is named `{step}`; {}",
                    suggest(step, items.iter().filter_map(Self::name))
                )),
            },
            _ => unreachable!("anything else was just replaced by a table"),
        }
    }

    /// Takes out a key of the table at these steps.
    pub fn remove(&mut self, steps: &[&str], key: &str) {
        match (&mut self.value, steps) {
            (Value::Table(entries), []) => entries.retain(|(name, _)| name != key),
            (Value::Table(entries), [step, rest @ ..]) => (entries.iter_mut())
                .filter(|(name, _)| name == step)
                .for_each(|(_, item)| item.remove(rest, key)),
            (Value::List(items), [step, rest @ ..]) => (items.iter_mut())
                .filter(|item| item.name() == Some(step))
                .for_each(|item| item.remove(rest, key)),
            _ => {}
        }
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        let Value::Table(entries) = &self.value else { return None };
        entries.iter().find(|(name, _)| name == key).map(|(_, item)| item)
    }

    pub fn name(&self) -> Option<&str> {
        match &self.get("name")?.value {
            Value::Text(name) => Some(name),
            _ => None,
        }
    }
}
