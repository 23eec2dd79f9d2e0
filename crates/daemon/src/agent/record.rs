//! Where an agent's machine is, and which orders are too old to obey.
//!
//! Invariant: a place is stored before the machine may be in it, and every place but `Away` leads
//! home. So whenever an agent dies, the next one knows what to undo.

use std::io::Write;
use std::path::Path;

use serde::{Deserialize, Serialize};
use sublet_ledger::{Micros, Token};

use crate::Error;

const FILE: &str = "agent.json";
const FORMAT: u32 = 1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Guest {
    pub site: String,
    pub workload: String,
    pub token: Token,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Place {
    #[default]
    Home,
    /// It is in its own cluster, which may have been told to start nothing on it.
    Withdrawn,
    /// It may be in neither cluster, or partly in this guest's.
    Between(Guest),
    /// `until` is by the clock of the boot that has this id.
    Away { guest: Guest, until: Micros, boot: Option<String> },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    format: u32,
    pub place: Place,
    /// No guest may come with this token, or with a lower one.
    pub spent: Token,
}

impl Place {
    pub fn guest(&self) -> Option<&Guest> {
        match self {
            Self::Between(guest) | Self::Away { guest, .. } => Some(guest),
            _ => None,
        }
    }
}

impl Record {
    /// The token that outdates an order to join with this one.
    pub fn bars_joining(&self, token: Token) -> Option<Token> {
        self.bars_coming_home(token).or((token <= self.spent).then_some(self.spent))
    }

    pub fn bars_coming_home(&self, token: Token) -> Option<Token> {
        self.place.guest().map(|guest| guest.token).filter(|present| *present > token)
    }

    pub fn load(folder: &Path) -> Result<Self, Error> {
        let path = folder.join(FILE);
        let record: Self = match std::fs::read(&path) {
            Ok(bytes) => serde_json::from_slice(&bytes).map_err(|error| Error::at(&path, error))?,
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                Self { format: FORMAT, place: Place::Home, spent: 0 }
            }
            Err(error) => return Err(Error::io_at(&path, &error, &error)),
        };
        match record.format {
            FORMAT => Ok(record),
            _ => Err(Error::at(&path, "it is of a later release; run that one")),
        }
    }

    /// It survives a loss of power whole, or not at all.
    pub fn store(&self, folder: &Path) -> std::io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(&serde_json::to_vec(self)?)?;
        file.as_file().sync_all()?;
        file.persist(folder.join(FILE))?;
        std::fs::File::open(folder)?.sync_all()
    }
}

#[test]
fn a_stored_record_opens_and_bars_old_orders() {
    let folder = tempfile::tempdir().unwrap();
    let stored = r#"{"format":1,"spent":4,"place":{"away":{"until":9,"boot":"b",
        "guest":{"site":"west","workload":"batch","token":7}}}}"#;
    std::fs::write(folder.path().join(FILE), stored).unwrap();
    let mut record = Record::load(folder.path()).unwrap();
    assert_eq!([6, 7, 8].map(|token| record.bars_joining(token)), [Some(7), None, None]);
    assert_eq!([6, 7].map(|token| record.bars_coming_home(token)), [Some(7), None]);
    record.place = Place::Home;
    record.store(folder.path()).unwrap();
    let record = Record::load(folder.path()).unwrap();
    assert_eq!([4, 5].map(|token| record.bars_joining(token)), [Some(4), None]);
}
