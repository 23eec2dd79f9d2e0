//! No node has two users, no token goes back, and no machine is used unless it exists.

use std::collections::{BTreeMap, BTreeSet};

use sublet_ledger::{
    Answer, Borrowed, BorrowedLease, Hook, HookRun, Micros, Name, Record, Token, User,
};

use super::Inspector;
use crate::World;

/// One machine, as its owner's hooks have left it.
#[derive(Default)]
struct Machine {
    hooks_running: u32,
    /// Whom they have let in, and not yet shut out.
    access: Option<User>,
    /// The highest token that was assigned.
    fence: Token,
    /// It was created, and has not been destroyed.
    may_exist: bool,
    is_destroyed: bool,
    /// Everyone has been shut out since its owner last lost its records.
    is_fenced: bool,
}

#[derive(Default)]
pub(super) struct Machines {
    /// By owner and node.
    all: BTreeMap<(Name, Name), Machine>,
    /// By owner and token: the node and the site that it was issued for.
    issued: BTreeMap<(Name, Token), (Name, Name)>,
    /// Owners whose records may not show all that is out.
    forgetful: BTreeSet<Name>,
}

impl Machines {
    /// A site that does not know of its loss is like a new one on its first day. It answers only
    /// for guests that still count on its nodes.
    pub fn lost_records(&mut self, owner: &Name, is_known: bool) {
        self.forgetful.insert(owner.clone());
        self.issued.retain(|(site, _), _| is_known || site != owner);
        for (_, machine) in self.all.iter_mut().filter(|((site, _), _)| site == owner) {
            machine.is_fenced = false;
            if !is_known {
                *machine = Machine { hooks_running: machine.hooks_running, ..Machine::default() };
            }
        }
    }

    pub fn existing(&self) -> impl Iterator<Item = &Name> {
        self.all.iter().filter(|(_, machine)| machine.may_exist).map(|((_, node), _)| node)
    }
}

impl Inspector {
    pub(crate) fn stored(&mut self, before: Option<&Record>, after: &Record) {
        if let (Some(Record::Node(before)), Record::Node(after)) = (before, after) {
            self.require(after.token >= before.token, || format!("token fell on {}", after.name));
        }
    }

    fn token_issued(&mut self, owner: &Name, token: Token, node: &Name, site: &Name) {
        let meaning = (node.clone(), site.clone());
        let before = self.machines.issued.insert((owner.clone(), token), meaning.clone());
        self.require(before.is_none_or(|before| before == meaning), || {
            format!("token {token} issued twice")
        });
    }

    pub(crate) fn answered(&mut self, owner: &Name, borrower: &Name, answer: &Answer) {
        if let Answer::Granted { grants, .. } = answer {
            grants
                .iter()
                .for_each(|grant| self.token_issued(owner, grant.token, &grant.node, borrower));
        }
    }

    /// `None` for a borrower's hook.
    fn machine(&mut self, run: &HookRun) -> Option<&mut Machine> {
        let key = (!matches!(run.hook, Hook::Attach | Hook::Detach))
            .then(|| (run.owner.clone(), run.node.clone()));
        Some(self.machines.all.entry(key?).or_default())
    }

    pub(crate) fn hook_started(&mut self, run: &HookRun) {
        let (node, Some(machine)) = (&run.node, self.machine(run)) else { return };
        machine.hooks_running += 1;
        machine.may_exist |= run.hook == Hook::Create;
        let mut fault = (machine.hooks_running > 1).then(|| format!("two hooks at once on {node}"));
        if let (Hook::Assign, Some(user)) = (run.hook, &run.user) {
            let is_other = |old: &User| (&old.site, &old.workload) != (&user.site, &user.workload);
            if let Some(other) = machine.access.replace(user.clone()).filter(is_other) {
                fault = Some(format!(
                    "two users: {node} is assigned to {user:?} while {other:?} has access"
                ));
            } else if std::mem::replace(&mut machine.fence, user.token) > user.token {
                fault = Some(format!("token fell on {node}"));
            } else if machine.is_destroyed {
                fault = Some(format!("absent: {node} is assigned, but does not exist"));
            }
            self.token_issued(&run.owner, user.token, node, &user.site);
        }
        self.note(fault);
    }

    pub(crate) fn hook_ended(&mut self, run: &HookRun, has_worked: bool) {
        let Some(machine) = self.machine(run) else { return };
        machine.hooks_running -= 1;
        if has_worked && matches!(run.hook, Hook::Release | Hook::Destroy) {
            (machine.access, machine.is_fenced) = (None, true);
        }
        if has_worked && matches!(run.hook, Hook::Create | Hook::Destroy) {
            machine.is_destroyed = run.hook == Hook::Destroy;
            machine.may_exist &= !machine.is_destroyed;
        }
    }
}

/// A guest that drains a node within its notice is still its user.
fn is_in_use(lease: &BorrowedLease, now: Micros) -> bool {
    let is_draining = matches!(lease.state, Borrowed::Detaching { .. }) && !lease.suspended;
    lease.is_valid(now) || (is_draining && now < lease.last_moment())
}

impl World {
    /// After a step of one site: whoever may use a node is the one that its owner has on record.
    /// An owner that has lost records must instead keep the node from others, or shut the guest out.
    pub(crate) fn check_users(&mut self, stepped: usize) {
        for (index, guest) in self.sites.iter().enumerate() {
            let concerns = |lease: &&BorrowedLease| {
                index == stepped || lease.lender == self.sites[stepped].name
            };
            let now = self.clock(index);
            let fault =
                guest.borrowed().filter(concerns).filter(|lease| is_in_use(lease, now)).find(
                    |used| {
                        let (owner, machines) =
                            (&self.sites[self.index(&used.lender)], &self.inspector.machines);
                        let is_on_record = owner.lent().any(|lent| {
                            (lent.token, &lent.guest.site, &lent.node)
                                == (used.token, &guest.name, &used.node)
                        });
                        let is_usable = owner.node(&used.node).is_some_and(|node| node.is_usable());
                        let is_fenced = || {
                            machines
                                .all
                                .get(&(owner.name.clone(), used.node.clone()))
                                .is_some_and(|machine| machine.is_fenced)
                        };
                        // A stopped owner's records may be a backup's, which say nothing of the present.
                        let is_shared = || is_usable && owner.ledger.is_some() && !is_fenced();
                        !is_on_record && (!machines.forgetful.contains(&owner.name) || is_shared())
                    },
                );
            let fault = fault.map(|used| {
                format!("two users: {} uses {}, which its owner has let go", guest.name, used.node)
            });
            self.inspector.note(fault);
        }
        let Some(ledger) = &self.sites[stepped].ledger else { return };
        for lease in ledger.lent() {
            let is_others = ledger
                .node(&lease.node)
                .is_none_or(|node| node.is_usable() && node.token != lease.token);
            self.inspector.require(!is_others, || {
                format!("two users: {} is usable while its last guest may be on it", lease.node)
            });
        }
    }
}
