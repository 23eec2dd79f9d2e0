//! Numbers rows of words in the order in which they are first seen, and keeps each once.

use std::hash::{BuildHasher, Hasher};

use hashbrown::{DefaultHashBuilder, HashTable};

/// Rows of one width.
#[derive(Debug, Clone)]
pub(super) struct Rows {
    width: usize,
    words: Vec<u64>,
}

impl Rows {
    pub fn len(&self) -> usize {
        self.words.len() / self.width
    }

    #[inline]
    pub fn words(&self) -> &[u64] {
        &self.words
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.words[..])
    }

    #[inline]
    pub fn get(&self, number: usize) -> &[u64] {
        self.span(number..number + 1)
    }

    #[inline]
    pub fn span(&self, numbers: std::ops::Range<usize>) -> &[u64] {
        &self.words[numbers.start * self.width..numbers.end * self.width]
    }
}

#[derive(Debug, Clone)]
pub(super) struct Numbering {
    pub rows: Rows,
    table: HashTable<u32>,
    hasher: DefaultHashBuilder,
}

impl Numbering {
    pub fn new(width: usize) -> Self {
        let rows = Rows { width, words: Vec::new() };
        Self { rows, table: HashTable::new(), hasher: DefaultHashBuilder::default() }
    }

    #[inline(always)]
    pub fn number(&mut self, row: &[u64]) -> u32 {
        let Self { rows, table, hasher } = self;
        let hash = |row: &[u64]| {
            let mut hasher = hasher.build_hasher();
            row.iter().for_each(|word| hasher.write_u64(*word));
            hasher.finish()
        };
        // Rows are too short to be worth a call to memcmp.
        let is_same = |known: &u32| rows.get(*known as usize).iter().zip(row).all(|(a, b)| a == b);
        if let Some(known) = table.find(hash(row), is_same) {
            return *known;
        }
        let number = table.len() as u32;
        rows.words.extend_from_slice(row);
        table.insert_unique(hash(row), number, |known| hash(rows.get(*known as usize)));
        number
    }
}
