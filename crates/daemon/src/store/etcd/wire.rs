//! The few messages of etcd's `KV` service that are used, with its field numbers.
//!
//! A client crate would make everyone who builds sublet install protoc.

use prost::Message;

#[derive(Clone, Message)]
pub(super) struct Txn {
    #[prost(message, repeated, tag = 1)]
    pub compare: Vec<Compare>,
    #[prost(message, repeated, tag = 2)]
    pub success: Vec<Op>,
    #[prost(message, repeated, tag = 3)]
    pub failure: Vec<Op>,
}

/// For equality, which is etcd's default.
#[derive(Clone, Message)]
pub(super) struct Compare {
    /// 0 is the key's version, and 3 its value.
    #[prost(int32, tag = 2)]
    target: i32,
    #[prost(bytes, tag = 3)]
    key: Vec<u8>,
    #[prost(int64, optional, tag = 4)]
    version: Option<i64>,
    #[prost(bytes, optional, tag = 7)]
    value: Option<Vec<u8>>,
}

/// Just one of these is set.
#[derive(Clone, Message)]
pub(super) struct Op {
    #[prost(message, tag = 1)]
    range: Option<Range>,
    #[prost(message, tag = 2)]
    put: Option<Put>,
    #[prost(message, tag = 3)]
    delete: Option<Range>,
}

/// A deletion has the first two fields too.
#[derive(Clone, Message)]
struct Range {
    #[prost(bytes, tag = 1)]
    key: Vec<u8>,
    #[prost(bytes, tag = 2)]
    range_end: Vec<u8>,
    #[prost(int64, tag = 3)]
    limit: i64,
    #[prost(bool, tag = 8)]
    keys_only: bool,
}

#[derive(Clone, Message)]
struct Put {
    #[prost(bytes, tag = 1)]
    key: Vec<u8>,
    #[prost(bytes, tag = 2)]
    value: Vec<u8>,
}

#[derive(Clone, Message)]
pub(super) struct Reply {
    #[prost(message, tag = 1)]
    header: Option<Header>,
    #[prost(bool, tag = 2)]
    pub succeeded: bool,
    #[prost(message, repeated, tag = 3)]
    responses: Vec<Response>,
}

#[derive(Clone, Message)]
struct Header {
    #[prost(int64, tag = 3)]
    revision: i64,
}

#[derive(Clone, Message)]
struct Response {
    #[prost(message, tag = 1)]
    range: Option<Found>,
}

#[derive(Clone, Message)]
struct Found {
    #[prost(message, repeated, tag = 2)]
    entries: Vec<Entry>,
}

#[derive(Clone, Message)]
pub(super) struct Entry {
    #[prost(string, tag = 1)]
    pub key: String,
    #[prost(bytes, tag = 5)]
    pub value: Vec<u8>,
}

/// Its reply has only a header, and so reads as a `Reply`.
#[derive(Clone, Message)]
pub(super) struct Compaction {
    #[prost(int64, tag = 1)]
    pub revision: i64,
}

impl Txn {
    pub fn of(success: Vec<Op>) -> Self {
        Self { success, ..Self::default() }
    }

    /// Puts `new` and does `more`, if the key has the value `old`. If not, reads it.
    pub fn swap(key: &str, old: Option<&[u8]>, new: &[u8], mut more: Vec<Op>) -> Self {
        let compare = Compare {
            target: if old.is_some() { 3 } else { 0 },
            key: key.into(),
            version: old.is_none().then_some(0),
            value: old.map(Vec::from),
        };
        more.push(Op::put(key, new.into()));
        Self { compare: vec![compare], success: more, failure: vec![Op::get(key)] }
    }
}

impl Range {
    /// With no end, it is the one key.
    fn new(start: &str, end: &str) -> Self {
        Self { key: start.into(), range_end: end.into(), ..Self::default() }
    }
}

impl Op {
    pub fn get(key: &str) -> Self {
        Self::range(key, "")
    }

    pub fn range(start: &str, end: &str) -> Self {
        Self { range: Some(Range::new(start, end)), ..Self::default() }
    }

    pub fn keys(start: &str, end: &str, limit: usize) -> Self {
        let range = Range { limit: limit as i64, keys_only: true, ..Range::new(start, end) };
        Self { range: Some(range), ..Self::default() }
    }

    pub fn put(key: &str, value: Vec<u8>) -> Self {
        Self { put: Some(Put { key: key.into(), value }), ..Self::default() }
    }

    pub fn delete(start: &str, end: &str) -> Self {
        Self { delete: Some(Range::new(start, end)), ..Self::default() }
    }
}

impl Reply {
    pub fn revision(&self) -> i64 {
        self.header.as_ref().map_or(0, |header| header.revision)
    }

    pub fn entries(self) -> impl Iterator<Item = Entry> {
        self.responses
            .into_iter()
            .flat_map(|response| response.range)
            .flat_map(|found| found.entries)
    }

    pub fn value(self) -> Option<Vec<u8>> {
        self.entries().next().map(|entry| entry.value)
    }
}
