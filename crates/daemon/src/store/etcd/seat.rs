//! The election. Every write swaps the seat's value for a new one, so only the leader can write, and
//! a write that arrives late or twice does nothing.
//!
//! A leader acts for `HOLD` from when it sent its last write. Another takes the seat once it has seen
//! it stand still for `WAIT`, which is longer. Each counts by its own clock. etcd's leases would not
//! do: they start anew when etcd changes its own leader, and a stalled member may revoke them early.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use sublet_client::Address;
use tokio::sync::Mutex;
use tokio::time::sleep;
use tonic::Code;

use super::wire::{Compaction, Op, Reply, Txn};
use super::{Etcd, Owner};
use crate::Error;
use crate::server::Trace;
use crate::site::{boot_id, system_time};
use crate::standby::{Sighting, Sightings, Succession, Tenure};
use crate::store::{FORMAT, accept_format};

const HOLD: Duration = Duration::from_secs(4);
const WAIT: Duration = Duration::from_secs(5);
/// How often a leader with nothing to store writes all the same, and a standby looks.
const BEAT: Duration = Duration::from_millis(500);
const LOOK: Duration = Duration::from_millis(200);
const BETWEEN_ROUNDS: Duration = Duration::from_millis(50);
/// etcd keeps every old value until it is told to compact, and stops when it is full.
const COMPACT_AFTER: Duration = Duration::from_secs(600);
const COMPACT_AFTER_BYTES: usize = 32 << 20;

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Seat {
    format: u32,
    /// `None` once it has been given up.
    process: Option<String>,
    /// `None` for a backup or a restore.
    address: Option<String>,
    /// These two make every value differ.
    term: String,
    writes: u64,
    /// When it was sent, by the clock of the machine with this boot id.
    sent: i64,
    boot: Option<String>,
}

impl Seat {
    fn bytes(&self) -> Vec<u8> {
        serde_json::json!(self).to_string().into()
    }
}

/// What a daemon that does not lead knows.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Standing {
    /// It may lead in a moment.
    Undecided,
    Follows(Address),
    /// For this cause nobody can be asked.
    Refuses(String),
}

pub(crate) struct Candidate {
    etcd: Etcd,
    owner: Owner,
    address: Option<String>,
    process: String,
    /// The seat as it was last read, and since when it has been so.
    seen: Option<(Vec<u8>, Instant)>,
    sightings: Sightings,
    /// The leader, and when etcd last named it.
    follows: Option<(Address, Instant)>,
    /// Whether it has been seen to change.
    is_alive: bool,
}

impl Candidate {
    pub fn new(etcd: &Etcd, owner: Owner, address: Option<&Address>) -> Self {
        let (address, process) = (address.map(Address::to_string), Trace::new().to_string());
        Self {
            etcd: etcd.clone(),
            owner,
            address,
            process,
            seen: None,
            sightings: Sightings::default(),
            follows: None,
            is_alive: false,
        }
    }

    /// Ends once it leads. Its last term must be over.
    pub async fn win(&mut self, tell: impl Fn(Standing)) -> Result<super::Records, Error> {
        loop {
            match self.stand().await? {
                Ok(term) => match super::Records::open(term.clone()).await {
                    Ok(records) => return Ok(records),
                    Err(error) if term.tenure.holds() => {
                        return Err(Error::Machine(error.to_string()));
                    }
                    Err(error) => tell(Standing::Refuses(error.to_string())),
                },
                Err(standing) => tell(standing),
            }
            sleep(LOOK).await;
        }
    }

    /// For a backup or a restore, which waits for a leader that has died, and for nothing else.
    pub async fn win_if_vacant(&mut self) -> Result<super::Records, Error> {
        let (began, refusal) = (Instant::now(), tokio::sync::watch::Sender::new(None));
        let tell = |standing| match standing {
            Standing::Refuses(cause) => _ = refusal.send_replace(Some(cause)),
            Standing::Follows(leader) if began.elapsed() > WAIT + 2 * BEAT => {
                refusal.send_replace(Some(format!(
                    "the daemon at {leader} is running on these records; stop it and its standbys"
                )));
            }
            _ => {}
        };
        let mut refused = refusal.subscribe();
        tokio::select! {
            won = self.win(tell) => won,
            _ = refused.changed() => Err(Error::Machine(refusal.borrow().clone().unwrap_or_default())),
        }
    }

    async fn stand(&mut self) -> Result<Result<Arc<Term>, Standing>, Error> {
        let (key, refuse) = (self.etcd.key("seat", &self.owner), |status: tonic::Status| {
            Standing::Refuses(status.message().into())
        });
        let asked = system_time();
        let old = match self.etcd.txn(&Txn::of(vec![Op::get(&key)]), 0).await {
            Ok(reply) => reply.value(),
            // The leader outlasts an election within etcd, and so should the calls that are passed on to it.
            Err(status) => {
                let leader = self.follows.clone().filter(|(_, named)| named.elapsed() < HOLD);
                return Ok(Err(
                    leader.map_or_else(|| refuse(status), |(leader, _)| Standing::Follows(leader))
                ));
            }
        };
        let standing = old.as_deref().map(|value| self.behind(value, asked)).transpose()?.flatten();
        self.follows = if let Some(Standing::Follows(leader)) = &standing {
            Some((leader.clone(), Instant::now()))
        } else {
            None
        };
        if let Some(standing) = standing {
            return Ok(Err(standing));
        }
        let (process, address) = (Some(self.process.clone()), self.address.clone());
        let (term, sent, succession) =
            (Trace::new().to_string(), system_time(), self.sightings.succession(system_time()));
        let seat =
            Seat { format: FORMAT, process, address, term, writes: 0, sent, boot: boot_id() };
        Ok(
            match self
                .etcd
                .txn(&Txn::swap(&key, old.as_deref(), &seat.bytes(), Vec::new()), 0)
                .await
            {
                Ok(reply) if reply.succeeded => {
                    let upkeep =
                        Upkeep { revision: reply.revision(), since: Instant::now(), bytes: 0 };
                    let (etcd, owner, tenure) =
                        (self.etcd.clone(), self.owner.clone(), Tenure::until(until(sent)));
                    let term = Arc::new(Term {
                        etcd,
                        owner,
                        tenure,
                        succession,
                        seat: Mutex::new((seat, upkeep)),
                    });
                    tokio::spawn(term.clone().keep());
                    Ok(term)
                }
                Ok(_) => Err(Standing::Undecided),
                Err(status) => Err(refuse(status)),
            },
        )
    }

    /// `None` if the seat may be taken.
    fn behind(&mut self, value: &[u8], asked: i64) -> Result<Option<Standing>, Error> {
        let place = std::path::Path::new(self.etcd.place());
        let seat: Seat = serde_json::from_slice(value).map_err(|_| {
            Error::at(place, "has keys that sublet did not write; name another /PREFIX")
        })?;
        accept_format(place, seat.format)?;
        let sighting = Sighting {
            writes: seat.writes,
            sent: seat.sent,
            first_answered: system_time(),
            last_asked: asked,
        };
        self.sightings.note(&seat.term, seat.boot.as_deref(), sighting);
        self.is_alive |= self.seen.take_if(|(before, _)| before != value).is_some();
        let (_, since) = self.seen.get_or_insert_with(|| (value.into(), Instant::now()));
        if seat.process.is_none_or(|process| process == self.process) || since.elapsed() >= WAIT {
            return Ok(None);
        }
        Ok(Some(match seat.address.as_deref().map(str::parse) {
            Some(Ok(leader)) if seat.address != self.address => Standing::Follows(leader),
            _ if !self.is_alive => Standing::Undecided,
            None => Standing::Refuses("a backup or a restore has its records".into()),
            _ => Standing::Refuses("another daemon leads, under this one's address".into()),
        }))
    }
}

fn until(sent: i64) -> i64 {
    sent + HOLD.as_micros() as i64
}

/// A revision to compact to, and what has been written since.
struct Upkeep {
    revision: i64,
    since: Instant,
    bytes: usize,
}

pub(super) struct Term {
    pub etcd: Etcd,
    pub owner: Owner,
    pub tenure: Tenure,
    pub succession: Option<Succession>,
    seat: Mutex<(Seat, Upkeep)>,
}

impl Term {
    /// Tries until the tenure ends. Only a request that is wrong fails sooner.
    pub async fn ask(&self, request: &Txn) -> io::Result<Reply> {
        let rounds = async {
            let began = Instant::now();
            loop {
                match self.etcd.txn(request, (began.elapsed().as_secs() / 2) as u32).await {
                    Ok(reply) => return Ok(reply),
                    Err(status) if status.code() == Code::InvalidArgument => {
                        return Err(status.message().to_owned());
                    }
                    Err(status) => self.tenure.doubt(status.message()),
                }
                sleep(BETWEEN_ROUNDS).await;
            }
        };
        self.tenure.guard(rounds).await.flatten().map_err(io::Error::other)
    }

    /// It must not be dropped half way, which would leave the seat's value unknown.
    pub async fn write(&self, ops: Vec<Op>) -> io::Result<()> {
        self.write_as(ops, |_| {}).await
    }

    async fn write_as(&self, ops: Vec<Op>, change: impl FnOnce(&mut Seat)) -> io::Result<()> {
        let (seat, upkeep) = &mut *self.seat.lock().await;
        let mut next = Seat { writes: seat.writes + 1, sent: system_time(), ..seat.clone() };
        change(&mut next);
        let (key, value, sent) = (self.etcd.key("seat", &self.owner), next.bytes(), next.sent);
        let request = Txn::swap(&key, Some(&seat.bytes()), &value, ops);
        let reply = self.ask(&request).await?;
        let revision = reply.revision();
        // An earlier try may have got through after all.
        if !reply.succeeded && reply.value() != Some(value) {
            self.tenure.end("another daemon has taken over");
        }
        *seat = next;
        self.tenure.extend(until(sent));
        upkeep.bytes += prost::Message::encoded_len(&request);
        if upkeep.bytes > COMPACT_AFTER_BYTES || upkeep.since.elapsed() > COMPACT_AFTER {
            let due =
                std::mem::replace(upkeep, Upkeep { revision, since: Instant::now(), bytes: 0 });
            let (etcd, request) = (self.etcd.clone(), Compaction { revision: due.revision });
            // It fails if somebody has compacted further, which is as good.
            tokio::spawn(async move {
                etcd.call("/etcdserverpb.KV/Compact", &request, 4).await.is_ok()
            });
        }
        self.tenure.left().map(drop).map_err(io::Error::other)
    }

    async fn keep(self: Arc<Self>) {
        while let Ok(left) = self.tenure.left() {
            match left.checked_sub(HOLD - BEAT).filter(|early| !early.is_zero()) {
                Some(early) => sleep(early).await,
                None if self.write(Vec::new()).await.is_err() => sleep(BEAT).await,
                None => {}
            }
        }
    }

    /// Lets a standby take over at once.
    pub async fn resign(&self) {
        _ = self.write_as(Vec::new(), |seat| seat.process = None).await;
        self.tenure.end("it is stopping");
    }
}
