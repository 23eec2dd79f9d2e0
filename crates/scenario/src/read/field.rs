//! Typed access to one value of the document, with faults that name its place.

use crate::document::{Item, Value};
use crate::error::{quote, suggest};
use crate::rule::{Gives, Scope};
use crate::time::parse_signed_seconds;
use crate::{Error, Rule, Time, is_name, limits, parse_seconds};

#[derive(Debug, Clone)]
pub(crate) struct Field<'a> {
    item: &'a Item,
    key: String,
}

impl<'a> Field<'a> {
    pub fn root(item: &'a Item) -> Self {
        Self { item, key: String::new() }
    }

    pub fn value(&self) -> &'a Value {
        &self.item.value
    }

    pub fn error(&self, message: impl Into<String>) -> Error {
        Error { line: self.item.line, ..Error::new(&*self.item.file, message).at_key(&self.key) }
    }

    pub fn expected(&self, wanted: &str) -> Error {
        let found = match self.value() {
            Value::Text(text) => format!("the text {}", quote(text)),
            Value::Number(number) if number.abs() > limits::NUMBER => format!("{number:e}"),
            Value::Number(number) if *number < 0.0 => format!("the negative number {number}"),
            Value::Number(number) => number.to_string(),
            Value::Flag(flag) => flag.to_string(),
            Value::List(_) => "a list".to_owned(),
            Value::Table(_) => "a table".to_owned(),
        };
        self.error(format!("found {found}; write {wanted}"))
    }

    fn child(&self, key: &str, item: &'a Item) -> Self {
        let dot = if self.key.is_empty() { "" } else { "." };
        Self { item, key: format!("{}{dot}{}", self.key, key.escape_debug()) }
    }

    pub fn get(&self, key: &str) -> Option<Self> {
        Some(self.child(key, self.item.get(key)?))
    }

    pub fn require(&self, key: &str, example: &str) -> Result<Self, Error> {
        self.get(key).ok_or_else(|| {
            self.error(format!("`{key}` is missing; add it, as in {key} = {example}"))
        })
    }

    /// Reads `key` if it is there.
    pub fn optional<T>(
        &self,
        key: &str,
        read: impl FnOnce(&Self) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        self.get(key).map(|field| read(&field)).transpose()
    }

    /// Overwrites `target` if `key` is there.
    pub fn update<T>(
        &self,
        key: &str,
        target: &mut T,
        read: impl FnOnce(&Self) -> Result<T, Error>,
    ) -> Result<(), Error> {
        if let Some(value) = self.optional(key, read)? {
            *target = value;
        }
        Ok(())
    }

    pub fn entries(&self) -> Result<Vec<(&'a str, Self)>, Error> {
        let Value::Table(entries) = self.value() else {
            return Err(self.expected("a table, such as { key = value }"));
        };
        Ok(entries.iter().map(|(key, item)| (key.as_str(), self.child(key, item))).collect())
    }

    /// Checks that this is a table with no keys but these.
    pub fn allow_keys(&self, known: &[&str]) -> Result<(), Error> {
        let Some((key, field)) = self.entries()?.into_iter().find(|(key, _)| !known.contains(key))
        else {
            return Ok(());
        };
        let remedy = if super::policy::KEYS.contains(&key) {
            "it is a policy key, so put it under [policy] or in a site's policy = { ... }"
                .to_owned()
        } else {
            suggest(key, known.iter().copied())
        };
        Err(field.error(format!("unknown key; {remedy}")))
    }

    pub fn list(&self, wanted: &str) -> Result<Vec<Self>, Error> {
        let Value::List(items) = self.value() else { return Err(self.expected(wanted)) };
        let field = |(index, item): (usize, &'a Item)| match item.name() {
            Some(name) if is_name(name) => self.child(name, item),
            _ => Self { item, key: format!("{}[{index}]", self.key) },
        };
        Ok(items.iter().enumerate().map(field).collect())
    }

    /// A list, or a lone value that stands for a list of one.
    pub fn one_or_many(&self) -> Vec<Self> {
        self.list("").unwrap_or_else(|_| vec![self.clone()])
    }

    pub fn flag(&self) -> Result<bool, Error> {
        match self.value() {
            Value::Flag(flag) => Ok(*flag),
            _ => Err(self.expected("true or false, without quotes")),
        }
    }

    pub fn text(&self) -> Result<String, Error> {
        match self.value() {
            Value::Text(text) => Ok(text.clone()),
            _ => Err(self.expected("text in quotes")),
        }
    }

    pub fn name(&self) -> Result<String, Error> {
        self.text().ok().filter(|text| is_name(text)).ok_or_else(|| {
            let most = limits::NAME_BYTES;
            self.expected(&format!(
                "a name of up to {most} letters, digits, `-` and `_`, in quotes"
            ))
        })
    }

    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T, Error> {
        let words = || choices.iter().map(|(word, _)| *word);
        let Value::Text(text) = self.value() else {
            return Err(
                self.expected(&format!("one of {}", words().collect::<Vec<_>>().join(", ")))
            );
        };
        let typed = text.trim().to_lowercase().replace(['_', ' '], "-");
        let found = choices.iter().find(|(word, _)| *word == typed);
        found.map(|(_, choice)| *choice).ok_or_else(|| {
            self.error(format!("{} is not a choice; {}", quote(text), suggest(text, words())))
        })
    }

    pub fn number(&self) -> Result<f64, Error> {
        match self.value() {
            Value::Number(number) if (0.0..=limits::NUMBER).contains(number) => Ok(number.abs()),
            _ => Err(self.expected(&format!("a number from 0 to {:e}", limits::NUMBER))),
        }
    }

    /// As `0.3` or `"30%"`.
    pub fn share(&self) -> Result<f64, Error> {
        let text = self.number().map(|number| number.to_string()).or_else(|_| self.text());
        let text = text.map_err(|_| self.expected("a share, such as 0.01 or \"1%\""))?;
        crate::parse_share(&text).map_err(|message| self.error(message))
    }

    pub fn count_up_to(&self, most: u32) -> Result<u32, Error> {
        match self.number() {
            Ok(number) if number.fract() == 0.0 && number <= f64::from(most) => Ok(number as u32),
            _ => Err(self.expected(&format!("a whole number from 0 to {most}"))),
        }
    }

    pub fn count(&self) -> Result<u32, Error> {
        self.count_up_to(1_000_000_000)
    }

    /// A count, or `"none"` to lift a limit that was set further up.
    pub fn limit(&self) -> Result<Option<u32>, Error> {
        if self.is_word("none") { Ok(None) } else { self.count().map(Some) }
    }

    pub fn is_word(&self, word: &str) -> bool {
        matches!(self.value(), Value::Text(text) if text.trim().eq_ignore_ascii_case(word))
    }

    /// An expression, or `"none"` to lift one that was set further up.
    pub fn rule(&self, scopes: &[Scope], gives: Gives) -> Result<Option<Rule>, Error> {
        let text = match self.value() {
            _ if self.is_word("none") => return Ok(None),
            Value::Flag(flag) => flag.to_string(),
            Value::Number(number) => format!("{number:?}"),
            _ => self.text()?,
        };
        Rule::compile(&text, scopes, gives).map(Some).map_err(|message| self.error(message))
    }

    /// A price per second, or with its unit, as in `"2.50/h"`.
    pub fn price(&self) -> Result<f64, Error> {
        let Value::Text(text) = self.value() else { return self.number() };
        let per_second = || {
            let (amount, unit) = text.split_once('/').unwrap_or((text, "s"));
            let unit = unit.trim();
            let count = if unit.starts_with(|c: char| c.is_ascii_digit()) { "" } else { "1" };
            let seconds = parse_seconds(&format!("{count}{unit}")).ok()?;
            Some(amount.trim().parse::<f64>().ok()? / seconds)
        };
        per_second()
            .filter(|price| (0.0..=limits::NUMBER).contains(price))
            .ok_or_else(|| self.expected("a price of 0 or more: per second, or like \"2.50/h\""))
    }

    fn seconds_by(&self, parse: fn(&str) -> Result<f64, String>) -> Result<f64, Error> {
        match self.value() {
            Value::Number(number) => parse(&number.to_string()),
            Value::Text(text) => parse(text),
            _ => return Err(self.expected("seconds, or text such as \"10m\"")),
        }
        .map_err(|message| self.error(message))
    }

    pub fn seconds_or_zero(&self) -> Result<f64, Error> {
        self.seconds_by(parse_seconds)
    }

    pub fn signed_seconds(&self) -> Result<f64, Error> {
        self.seconds_by(parse_signed_seconds)
    }

    pub fn seconds(&self) -> Result<f64, Error> {
        match self.seconds_or_zero()? {
            seconds if seconds >= limits::SHORTEST_TIME => Ok(seconds),
            _ => Err(self.expected("a time above zero (at least 1 ms), such as 600 or \"10m\"")),
        }
    }

    pub fn time(&self) -> Result<Time, Error> {
        if !matches!(self.value(), Value::Table(_)) {
            return self.seconds().map(Time::Fixed);
        }
        self.allow_keys(&["exponential", "pareto", "weibull"])?;
        match &self.entries()?[..] {
            [("exponential", mean)] => mean.seconds().map(Time::Exponential),
            [("pareto", table)] => {
                let wanted =
                    "a Pareto shape above 1, such as 1.8 (at 1 or less the mean is infinite)";
                let (mean, shape) = table.mean_and_shape(|shape| shape > 1.0, wanted)?;
                Ok(Time::Pareto { mean, shape })
            }
            [("weibull", table)] => {
                let wanted = "a Weibull shape of 0.1 or more";
                let (mean, shape) = table.mean_and_shape(|shape| shape >= 0.1, wanted)?;
                Ok(Time::Weibull { mean, shape })
            }
            _ => Err(self.error("give exactly one distribution, such as { exponential = 100 }")),
        }
    }

    fn mean_and_shape(&self, valid: fn(f64) -> bool, wanted: &str) -> Result<(f64, f64), Error> {
        self.allow_keys(&["mean", "shape"])?;
        let mean = self.require("mean", "100")?.seconds()?;
        let shape = self.require("shape", "1.8")?;
        match shape.number() {
            Ok(number) if valid(number) => Ok((mean, number)),
            _ => Err(shape.expected(wanted)),
        }
    }
}
