//! Rules that users write, as CEL expressions over a site, a workload and a peer.

use std::sync::{Arc, LazyLock};

use cel::common::ast::{Expr, LiteralValue};
use cel::{Context, Env, IdedExpr, Value};

use crate::{limits, quote, suggest};

/// What a rule can know. The manual describes each as its variable.
#[doc(hidden)]
#[derive(Debug, Clone, Copy, Default)]
pub struct Facts<'a> {
    pub site: SiteFacts<'a>,
    pub workload: WorkloadFacts<'a>,
    pub peer: PeerFacts<'a>,
}

#[doc(hidden)]
#[derive(Debug, Clone, Copy, Default)]
pub struct SiteFacts<'a> {
    pub name: &'a str,
    pub up: u32,
    pub idle: u32,
    pub lent: u32,
    pub borrowed: u32,
    pub demand: u32,
    pub utilisation: f64,
}

#[doc(hidden)]
#[derive(Debug, Clone, Copy, Default)]
pub struct WorkloadFacts<'a> {
    pub site: &'a str,
    pub name: &'a str,
    pub priority: u32,
    pub held: u32,
    pub demand: u32,
    pub borrowed: u32,
}

#[doc(hidden)]
#[derive(Debug, Clone, Copy, Default)]
pub struct PeerFacts<'a> {
    pub name: &'a str,
    pub idle: u32,
    pub lent: u32,
    pub borrowed: u32,
    pub lent_hours: f64,
    pub borrowed_hours: f64,
}

/// Variables that the same rules can know.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    Site,
    Workload,
    /// What only a workload's home knows of it.
    Need,
    Peer,
    /// What only a lender's offer tells.
    Offer,
}

type Variable = (&'static str, Scope, fn(&Facts<'_>) -> Value);

fn count(count: u32) -> Value {
    Value::Float(count.into())
}

const VARIABLES: &[Variable] = &[
    ("site.name", Scope::Site, |facts| facts.site.name.into()),
    ("site.up", Scope::Site, |facts| count(facts.site.up)),
    ("site.idle", Scope::Site, |facts| count(facts.site.idle)),
    ("site.lent", Scope::Site, |facts| count(facts.site.lent)),
    ("site.borrowed", Scope::Site, |facts| count(facts.site.borrowed)),
    ("site.demand", Scope::Site, |facts| count(facts.site.demand)),
    ("site.utilisation", Scope::Site, |facts| facts.site.utilisation.into()),
    ("workload.site", Scope::Workload, |facts| facts.workload.site.into()),
    ("workload.name", Scope::Workload, |facts| facts.workload.name.into()),
    ("workload.priority", Scope::Workload, |facts| count(facts.workload.priority)),
    ("workload.held", Scope::Workload, |facts| count(facts.workload.held)),
    ("workload.demand", Scope::Need, |facts| count(facts.workload.demand)),
    ("workload.short", Scope::Need, |facts| {
        count(facts.workload.demand.saturating_sub(facts.workload.held))
    }),
    ("workload.borrowed", Scope::Need, |facts| count(facts.workload.borrowed)),
    ("peer.name", Scope::Peer, |facts| facts.peer.name.into()),
    ("peer.lent", Scope::Peer, |facts| count(facts.peer.lent)),
    ("peer.borrowed", Scope::Peer, |facts| count(facts.peer.borrowed)),
    ("peer.lent_hours", Scope::Peer, |facts| facts.peer.lent_hours.into()),
    ("peer.borrowed_hours", Scope::Peer, |facts| facts.peer.borrowed_hours.into()),
    ("peer.idle", Scope::Offer, |facts| count(facts.peer.idle)),
];

const OPERATORS: &str =
    "compare two things at a time with == != < <= > >=, join with && || !, and choose with ? :";

/// What a rule is tried on. No two counts are alike and none is 0, since 0 / 0 compares with nothing.
const SAMPLE: Facts<'_> = Facts {
    site: SiteFacts {
        name: "",
        up: 997,
        idle: 101,
        lent: 43,
        borrowed: 59,
        demand: 613,
        utilisation: 0.83,
    },
    workload: WorkloadFacts { site: "", name: "", priority: 7, held: 29, demand: 71, borrowed: 13 },
    peer: PeerFacts {
        name: "",
        idle: 151,
        lent: 17,
        borrowed: 37,
        lent_hours: 311.5,
        borrowed_hours: 223.25,
    },
};

static LIBRARY: LazyLock<Arc<Env>> = LazyLock::new(|| Arc::new(Env::stdlib()));

/// What a rule must give.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Gives {
    Truth,
    Number,
}

/// A CEL expression whose variables and types have been checked.
#[derive(Debug, Clone)]
pub struct Rule(Arc<Compiled>);

#[derive(Debug)]
struct Compiled {
    text: String,
    expression: IdedExpr,
    variables: Vec<&'static Variable>,
}

impl PartialEq for Rule {
    fn eq(&self, other: &Self) -> bool {
        self.text() == other.text()
    }
}

impl serde::Serialize for Rule {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.text())
    }
}

fn evaluate(
    expression: &IdedExpr,
    variables: &[&Variable],
    facts: &Facts<'_>,
) -> Result<Value, cel::ExecutionError> {
    let mut context = Context::with_env(LIBRARY.clone());
    variables
        .iter()
        .for_each(|(name, _, read)| context.add_variable_from_value(*name, read(facts)));
    context.resolve(expression)
}

/// Binds variables and makes every number a double, since CEL would refuse `site.up * 0.5`. Each
/// part is tried on its own, so that `&&` and `?` hide no fault.
fn check(
    part: &mut IdedExpr,
    scopes: &[Scope],
    used: &mut Vec<&'static Variable>,
) -> Result<Value, String> {
    let name = match &mut part.expr {
        Expr::Literal(LiteralValue::Int(number)) => {
            part.expr = Expr::Literal(LiteralValue::Double((*number.inner() as f64).into()));
            None
        }
        Expr::Literal(_) => None,
        Expr::Ident(name) => Some(name.clone()),
        Expr::Select(select) => match &select.operand.expr {
            Expr::Ident(owner) if !select.test => Some(format!("{owner}.{}", select.field)),
            _ => Some(select.field.clone()),
        },
        Expr::List(list) => {
            list.elements
                .iter_mut()
                .try_for_each(|element| check(element, scopes, used).map(drop))?;
            None
        }
        Expr::Call(call) => {
            let parts = call.target.iter_mut().map(Box::as_mut).chain(&mut call.args);
            let values =
                parts.map(|operand| check(operand, scopes, used)).collect::<Result<Vec<_>, _>>()?;
            let differ =
                |a: &Value, b: &Value| std::mem::discriminant(a) != std::mem::discriminant(b);
            let truth = Value::Bool(true);
            match (call.func_name.as_str(), &values[..]) {
                ("_&&_" | "_||_", all) if all.iter().any(|operand| differ(operand, &truth)) => {
                    return Err(
                        "`&&` and `||` join conditions; compare each side with something".into()
                    );
                }
                ("_?_:_", [_, a, b]) if differ(a, b) => {
                    return Err("the two sides of `:` differ in type".into());
                }
                ("_==_" | "_!=_", [a, b]) if differ(a, b) => {
                    return Err(
                        "it compares things of different types, which are never equal".into()
                    );
                }
                ("_[_]" | "_%_", _) => {
                    return Err("rules have no indexes or remainders; use `in`, or `? :`".into());
                }
                _ => None,
            }
        }
        _ => return Err("rules have no maps or loops; use `in`, or `? :`".into()),
    };
    if let Some(name) = name {
        let known = || VARIABLES.iter().filter(|entry| scopes.contains(&entry.1));
        let variable = known().find(|entry| entry.0 == name).ok_or_else(|| {
            match VARIABLES.iter().any(|entry| entry.0 == name) {
                true => format!(
                    "this rule cannot know `{name}`; it has {}",
                    known().map(|entry| entry.0).collect::<Vec<_>>().join(", ")
                ),
                false if !name.contains('.') => format!(
                    "unknown variable {}; put a name in quotes, or write one such as \
                     workload.priority",
                    quote(&name)
                ),
                false => format!(
                    "unknown variable {}; {}",
                    quote(&name),
                    suggest(&name, known().map(|entry| entry.0))
                ),
            }
        })?;
        used.extend(used.iter().all(|entry| entry.0 != name).then_some(variable));
        part.expr = Expr::Ident(name);
    }
    evaluate(part, used, &SAMPLE)
        .map_err(|error| format!("it cannot be worked out: {error}; {OPERATORS}"))
}

/// Each variable that `part` holds against a text in quotes, with that text.
fn comparisons(part: &IdedExpr) -> Vec<(&str, &str)> {
    fn texts(part: &IdedExpr) -> Vec<&str> {
        match &part.expr {
            Expr::Literal(LiteralValue::String(text)) => vec![text.inner()],
            Expr::List(list) => list.elements.iter().flat_map(texts).collect(),
            _ => Vec::new(),
        }
    }
    let Expr::Call(call) = &part.expr else { return Vec::new() };
    let mut found: Vec<_> = call.args.iter().flat_map(comparisons).collect();
    if let ("_==_" | "_!=_" | "@in", [a, b]) = (call.func_name.as_str(), &call.args[..]) {
        for (one, other) in [(a, b), (b, a)] {
            if let Expr::Ident(variable) = &one.expr {
                found.extend(texts(other).into_iter().map(|text| (variable.as_str(), text)));
            }
        }
    }
    found
}

impl Rule {
    pub(crate) fn compile(text: &str, scopes: &[Scope], gives: Gives) -> Result<Self, String> {
        if text.len() > limits::RULE_BYTES {
            return Err(format!("a rule may have {} bytes; shorten it", limits::RULE_BYTES));
        }
        if text.matches(['+', '-', '*', '/', '%', '.', '<', '>', '=', '!', '[']).count()
            > limits::RULE_OPERATORS
        {
            return Err(format!(
                "a rule may have {} operators and dots; shorten it",
                limits::RULE_OPERATORS
            ));
        }
        let parsed = cel::parser::Parser::new().max_recursion_depth(limits::RULE_DEPTH).parse(text);
        let mut expression = parsed.map_err(|errors| {
            if errors.errors.iter().any(|error| error.msg.contains("Recursion limit")) {
                return format!(
                    "a rule may nest {} levels deep, and each operator of a chain such as a + b + c is a level; \
                     take out brackets, or split a long chain as in (a + b) + (c + d)",
                    limits::RULE_DEPTH
                );
            }
            let first = errors.errors.first().map(|error| {
                (error.pos.1.max(1), error.msg.split(" expecting").next().unwrap_or_default())
            });
            let (column, cause) = first.unwrap_or_default();
            format!(
                "{} is not CEL, at character {column}: {}; {OPERATORS}",
                quote(text),
                cause.to_lowercase()
            )
        })?;
        let mut variables = Vec::new();
        match (check(&mut expression, scopes, &mut variables)?, gives) {
            (Value::Bool(_), Gives::Truth) | (Value::Float(_), Gives::Number) => {
                Ok(Self(Arc::new(Compiled { text: text.to_owned(), expression, variables })))
            }
            (_, Gives::Truth) => {
                Err("it must be true or false, as in workload.priority > 2".into())
            }
            (_, Gives::Number) => Err("it must be a number, as in 2 * workload.held".into()),
        }
    }

    /// As it was written.
    pub fn text(&self) -> &str {
        &self.0.text
    }

    /// Each variable that it holds against a name, with that name.
    pub(crate) fn names(&self) -> Vec<(&str, &str)> {
        comparisons(&self.0.expression)
    }

    /// Whether it reads the past: the node-hours traded, or the mean utilisation.
    pub fn remembers(&self) -> bool {
        self.0
            .variables
            .iter()
            .any(|variable| variable.0.ends_with("_hours") || variable.0 == "site.utilisation")
    }

    /// False if it cannot be worked out.
    #[doc(hidden)]
    pub fn holds(&self, facts: &Facts<'_>) -> bool {
        matches!(evaluate(&self.0.expression, &self.0.variables, facts), Ok(Value::Bool(true)))
    }

    /// Zero if it is not finite, as after a division by zero.
    #[doc(hidden)]
    pub fn number(&self, facts: &Facts<'_>) -> f64 {
        match evaluate(&self.0.expression, &self.0.variables, facts) {
            Ok(Value::Float(number)) if number.is_finite() => number,
            _ => 0.0,
        }
    }
}
