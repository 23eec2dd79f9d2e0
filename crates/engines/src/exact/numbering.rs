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

    /// Rows are too short to be worth a call to memcmp.
    #[inline]
    fn is(&self, number: u32, row: &[u64]) -> bool {
        self.get(number as usize).iter().zip(row).all(|(a, b)| a == b)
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
        let hash = hash(&self.hasher, row);
        match self.table.find(hash, |known| self.rows.is(*known, row)) {
            Some(known) => *known,
            None => self.add(row, hash),
        }
    }

    /// Guesses every number by hash alone before it checks any, so that the waits for memory overlap.
    pub fn number_all(&mut self, words: &[u64]) -> Vec<u32> {
        let rows = words.chunks_exact(self.rows.width);
        let guess = |row| self.table.find(hash(&self.hasher, row), |_| true).copied();
        let guesses: Vec<Option<u32>> = rows.clone().map(guess).collect();
        let check = |(row, guess): (_, Option<u32>)| {
            guess.filter(|guess| self.rows.is(*guess, row)).unwrap_or_else(|| self.number(row))
        };
        rows.zip(guesses).map(check).collect()
    }

    fn add(&mut self, row: &[u64], row_hash: u64) -> u32 {
        let Self { rows, table, hasher } = self;
        let number = table.len();
        rows.words.extend_from_slice(row);
        let hash_of = |known: &u32| hash(hasher, rows.get(*known as usize));
        // The table's own growth would read the rows in no order.
        if number == table.capacity() {
            *table = HashTable::new();
            table.reserve(2 * number, hash_of);
            (0..number as u32)
                .for_each(|earlier| _ = table.insert_unique(hash_of(&earlier), earlier, hash_of));
        }
        table.insert_unique(row_hash, number as u32, hash_of);
        number as u32
    }
}

#[inline]
fn hash(hasher: &DefaultHashBuilder, row: &[u64]) -> u64 {
    let mut hasher = hasher.build_hasher();
    row.iter().for_each(|word| hasher.write_u64(*word));
    hasher.finish()
}
