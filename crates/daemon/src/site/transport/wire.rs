//! Between the ledger's messages and their protobuf form.
//!
//! Whatever a peer sends is checked here, since parts of it end up in records, in the names of lock
//! files and in hooks' environments.

use std::collections::BTreeMap;

use sublet_ledger::{
    Availability, BATCH, Borrow, Claim, Grant, LeaseRef, Micros, Name, Offer, Recall, Refusal,
    Renewal, Serial, Term, Token, Want, Wants, Work, micros,
};
use sublet_proto::{message, v1};
use sublet_scenario::{is_address, is_name, is_node_name, limits, quote};
use tonic::Status;

use crate::server::{self, at_most, invalid};

const REASON_BYTES: usize = 500;

pub(super) trait Wire: Sized {
    type Form;
    fn write(self) -> Self::Form;
    fn read(form: Self::Form) -> Result<Self, Status>;
}

fn name(field: &str, text: String) -> Result<Name, Status> {
    server::name(field, text).map(Name::from)
}

fn checked(field: &str, text: String, is_valid: fn(&str) -> bool) -> Result<Name, Status> {
    match is_valid(&text) {
        true => Ok(text.into()),
        false => Err(invalid(field, format!("{} is not allowed", quote(&text)))),
    }
}

fn texts(names: &[Name]) -> Vec<String> {
    names.iter().map(ToString::to_string).collect()
}

fn node_names(all: Vec<String>) -> Result<Vec<Name>, Status> {
    at_most("avoided", all, BATCH)?
        .into_iter()
        .map(|node| checked("avoided", node, is_node_name))
        .collect()
}

/// Words for people, cut short and made safe for a terminal or a log.
fn words(text: &str) -> Name {
    text[..text.floor_char_boundary(REASON_BYTES)].replace(char::is_control, " ").into()
}

pub(super) fn work(cpus: u32, cpu_seconds: f64) -> Result<Work, Status> {
    let fault = || invalid("cpu_seconds", format!("{cpu_seconds} is not a number from 0 to 1e30"));
    (0.0..=1e30)
        .contains(&cpu_seconds)
        .then_some(Work { cpus, cpu_seconds: cpu_seconds.abs() })
        .ok_or_else(fault)
}

fn span(micros_told: Micros) -> Micros {
    micros_told.min(micros(limits::LONGEST_TIME))
}

fn part<T: Wire<Form: Default>>(form: Option<T::Form>) -> Result<T, Status> {
    T::read(form.unwrap_or_default())
}

pub(super) fn attributes(
    all: BTreeMap<String, String>,
) -> Result<BTreeMap<String, String>, Status> {
    let bytes: usize = all.iter().map(|(key, value)| key.len() + value.len()).sum();
    let plain = all.iter().all(|(key, value)| is_name(key) && !value.contains(char::is_control));
    match plain && bytes <= limits::MACHINE_BYTES {
        true => Ok(all),
        false => Err(invalid("attributes", "too long, or not plain text")),
    }
}

impl<T: Wire> Wire for Vec<T> {
    type Form = Vec<T::Form>;

    fn write(self) -> Self::Form {
        self.into_iter().map(T::write).collect()
    }

    fn read(form: Self::Form) -> Result<Self, Status> {
        at_most("list", form, BATCH)?.into_iter().map(T::read).collect()
    }
}

impl<T: Wire> Wire for Option<T> {
    type Form = Option<T::Form>;

    fn write(self) -> Self::Form {
        self.map(T::write)
    }

    fn read(form: Self::Form) -> Result<Self, Status> {
        form.map(T::read).transpose()
    }
}

impl Wire for Token {
    type Form = u64;

    fn write(self) -> u64 {
        self
    }

    fn read(form: u64) -> Result<Self, Status> {
        Ok(form)
    }
}

impl Wire for Serial {
    type Form = v1::Serial;

    fn write(self) -> v1::Serial {
        message!(v1::Serial { incarnation: self.incarnation, sequence: self.sequence })
    }

    fn read(form: v1::Serial) -> Result<Self, Status> {
        Ok(Self { incarnation: form.incarnation, sequence: form.sequence })
    }
}

impl Wire for Refusal {
    type Form = v1::Reason;

    fn write(self) -> v1::Reason {
        message!(v1::Reason { rule: self.rule().to_owned(), detail: self.to_string() })
    }

    fn read(form: v1::Reason) -> Result<Self, Status> {
        Ok(Self::Told { rule: name("rule", form.rule)?, detail: words(&form.detail) })
    }
}

impl Wire for Want {
    type Form = v1::Want;

    fn write(self) -> v1::Want {
        let Self { pool, workload, priority, nodes, least, avoided } = self;
        message!(v1::Want {
            avoided: texts(&avoided),
            pool: pool.to_string(),
            workload: workload.to_string(),
            priority,
            nodes,
            least
        })
    }

    fn read(form: v1::Want) -> Result<Self, Status> {
        if form.nodes > limits::DEMAND {
            return Err(invalid(
                "nodes",
                format!("{} is over the limit of {}", form.nodes, limits::DEMAND),
            ));
        }
        let (pool, workload) = (name("pool", form.pool)?, name("workload", form.workload)?);
        Ok(Self {
            pool,
            workload,
            priority: form.priority,
            nodes: form.nodes,
            least: form.least,
            avoided: node_names(form.avoided)?,
        })
    }
}

impl Wire for Wants {
    type Form = v1::Wants;

    fn write(self) -> v1::Wants {
        let work = |(token, Work { cpus, cpu_seconds })| {
            (token, message!(v1::LeaseWork { cpus, cpu_seconds }))
        };
        let work = self.work.into_iter().take(limits::POOL_NODES).map(work).collect();
        message!(v1::Wants { version: Some(self.version.write()), wants: self.list.write(), work })
    }

    fn read(form: v1::Wants) -> Result<Self, Status> {
        let all = at_most("work", Vec::from_iter(form.work), limits::POOL_NODES)?.into_iter();
        let work = all.map(|(token, told)| Ok((token, work(told.cpus, told.cpu_seconds)?)));
        Ok(Self {
            version: part(form.version)?,
            list: Wire::read(form.wants)?,
            work: work.collect::<Result<_, Status>>()?,
        })
    }
}

impl Wire for Offer {
    type Form = v1::Offer;

    fn write(self) -> v1::Offer {
        message!(v1::Offer {
            pool: self.pool.to_string(),
            idle: self.idle,
            lendable: self.lendable,
            donate_threshold: self.donate_threshold,
            refusal: self.refusal.write(),
            lent: self.lent,
            lent_node_seconds: self.lent_seconds,
            machine: (*self.machine).clone(),
            barred: self.barred.keys().map(ToString::to_string).collect(),
            barred_for: self
                .barred
                .into_iter()
                .map(|(workload, why)| (workload.to_string(), why.write()))
                .collect(),
            most_for: self
                .most_for
                .iter()
                .map(|(workload, most)| (workload.to_string(), *most))
                .collect(),
            only_sells: self.only_sells,
            most_lendable: self.most_lendable,
        })
    }

    fn read(mut form: v1::Offer) -> Result<Self, Status> {
        let most = form.idle.max(form.lendable).max(form.lent) as usize;
        if most > limits::NODES || !(0.0..1e30).contains(&form.lent_node_seconds) {
            return Err(invalid("offers", "its figures are out of range"));
        }
        let barred = |workload: String| {
            let why = Option::read(form.barred_for.remove(&workload))?;
            Ok((name("barred", workload)?, why.unwrap_or(Refusal::Barred)))
        };
        Ok(Self {
            pool: name("pool", form.pool)?,
            idle: form.idle,
            lendable: form.lendable,
            donate_threshold: form.donate_threshold,
            refusal: Wire::read(form.refusal)?,
            lent: form.lent,
            lent_seconds: form.lent_node_seconds,
            machine: attributes(form.machine)?.into(),
            only_sells: form.only_sells,
            most_lendable: form.most_lendable.max(form.lendable),
            most_for: (at_most("most_for", Vec::from_iter(form.most_for), BATCH)?.into_iter())
                .map(|(workload, most)| Ok((name("most_for", workload)?, most)))
                .collect::<Result<_, Status>>()?,
            barred: at_most("barred", form.barred, BATCH)?
                .into_iter()
                .map(barred)
                .collect::<Result<_, Status>>()?,
        })
    }
}

impl Wire for Availability {
    type Form = v1::Availability;

    fn write(self) -> v1::Availability {
        message!(v1::Availability {
            version: Some(self.version.write()),
            observing: self.observing,
            wants_version: self.wants.write(),
            seen: Some(self.seen.write()),
            offers: self.offers.write(),
        })
    }

    fn read(form: v1::Availability) -> Result<Self, Status> {
        Ok(Self {
            version: part(form.version)?,
            observing: form.observing,
            wants: Wire::read(form.wants_version)?,
            seen: part(form.seen)?,
            offers: Wire::read(form.offers)?,
        })
    }
}

impl Wire for Term {
    type Form = v1::Term;

    fn write(self) -> v1::Term {
        message!(v1::Term {
            remaining_micros: self.remaining,
            grace_micros: self.grace,
            notice_micros: self.notice
        })
    }

    fn read(form: v1::Term) -> Result<Self, Status> {
        let [remaining, grace, notice] =
            [form.remaining_micros, form.grace_micros, form.notice_micros].map(span);
        Ok(Self { remaining, grace, notice })
    }
}

impl Wire for Borrow {
    type Form = v1::BorrowRequest;

    fn write(self) -> v1::BorrowRequest {
        message!(v1::BorrowRequest {
            id: Some(self.id.write()),
            floor: Some(self.floor.write()),
            pool: self.pool.to_string(),
            workload: self.workload.to_string(),
            priority: self.priority,
            draws: self.draws,
            avoided: texts(&self.avoided),
            observing: self.observing,
            notice_micros: self.notice,
            whole: self.whole,
            wants: Some(self.wants.write()),
        })
    }

    fn read(form: v1::BorrowRequest) -> Result<Self, Status> {
        Ok(Self {
            id: part(form.id)?,
            floor: part(form.floor)?,
            pool: name("pool", form.pool)?,
            workload: name("workload", form.workload)?,
            priority: form.priority,
            draws: at_most("draws", form.draws, BATCH)?,
            avoided: node_names(form.avoided)?,
            observing: form.observing,
            notice: span(form.notice_micros),
            whole: form.whole,
            wants: part(form.wants)?,
        })
    }
}

impl Wire for Grant {
    type Form = v1::Grant;

    fn write(self) -> v1::Grant {
        let (node, address) = (self.node.to_string(), self.address.to_string());
        message!(v1::Grant { token: self.token, node, address, term: Some(self.term.write()) })
    }

    fn read(form: v1::Grant) -> Result<Self, Status> {
        Ok(Self {
            token: form.token,
            node: checked("node", form.node, is_node_name)?,
            address: checked("address", form.address, is_address)?,
            term: part(form.term)?,
        })
    }
}

impl Wire for Renewal {
    type Form = v1::Renewal;

    fn write(self) -> v1::Renewal {
        let reason = self.outcome.as_ref().err().map(ToString::to_string).unwrap_or_default();
        message!(v1::Renewal { token: self.token, term: self.outcome.ok().write(), reason })
    }

    fn read(form: v1::Renewal) -> Result<Self, Status> {
        let term = Option::<Term>::read(form.term)?;
        Ok(Self { token: form.token, outcome: term.ok_or_else(|| words(&form.reason)) })
    }
}

impl Wire for LeaseRef {
    type Form = v1::LeaseRef;

    fn write(self) -> v1::LeaseRef {
        message!(v1::LeaseRef { token: self.token, request: Some(self.request.write()) })
    }

    fn read(form: v1::LeaseRef) -> Result<Self, Status> {
        Ok(Self { token: form.token, request: part(form.request)? })
    }
}

impl Wire for Claim {
    type Form = v1::Claim;

    fn write(self) -> v1::Claim {
        let (node, workload) = (self.node.to_string(), self.workload.to_string());
        message!(v1::Claim { token: self.token, node, workload, remaining_micros: self.remaining })
    }

    fn read(form: v1::Claim) -> Result<Self, Status> {
        Ok(Self {
            token: form.token,
            node: checked("node", form.node, is_node_name)?,
            workload: name("workload", form.workload)?,
            remaining: span(form.remaining_micros),
        })
    }
}

impl Wire for Recall {
    type Form = v1::Recall;

    fn write(self) -> v1::Recall {
        message!(v1::Recall { lease: Some(self.lease.write()), reason: self.reason.to_string() })
    }

    fn read(form: v1::Recall) -> Result<Self, Status> {
        Ok(Self { lease: part(form.lease)?, reason: words(&form.reason) })
    }
}
