//! Numbers rows of words in the order in which they are first seen, and keeps each once.

/// Rows of one width.
#[derive(Debug, Clone)]
pub(super) struct Rows {
    width: usize,
    words: Vec<u64>,
    count: usize,
}

impl Rows {
    pub fn len(&self) -> usize {
        self.count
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

/// A row's hash, in halves so that it takes 12 bytes, and its number plus one. Zero is an empty slot.
type Slot = [u32; 3];

/// A large chain's search mostly waits for this table. So a slot has the whole hash, and that of a row of one
/// word is unique: a row is then found with one wait for memory, where a general table takes three.
#[derive(Debug, Clone)]
pub(super) struct Numbering {
    pub rows: Rows,
    /// As many as a power of two.
    slots: Vec<Slot>,
}

impl Numbering {
    pub fn new(width: usize) -> Self {
        Self { rows: Rows { width, words: Vec::new(), count: 0 }, slots: vec![[0; 3]; 64] }
    }

    #[inline(always)]
    fn home(&self, high: u32) -> usize {
        ((u64::from(high) * self.slots.len() as u64) >> 32) as usize
    }

    #[inline(always)]
    pub fn number(&mut self, row: &[u64]) -> u32 {
        self.find(row, hash(row))
    }

    #[inline(always)]
    fn find(&mut self, row: &[u64], [high, low]: [u32; 2]) -> u32 {
        let mut place = self.home(high);
        loop {
            match self.slots[place] {
                [_, _, 0] => return self.add(row, [high, low], place),
                [a, b, found]
                    if a == high
                        && b == low
                        && (row.len() == 1 || self.rows.is(found - 1, row)) =>
                {
                    return found - 1;
                }
                _ => place = (place + 1) & (self.slots.len() - 1),
            }
        }
    }

    /// Touches the slots of many rows before it looks at any, so that the waits for memory overlap.
    pub fn number_all(&mut self, words: &[u64]) -> Vec<u32> {
        const TOUCHED: usize = 256;
        let (width, mut numbers) =
            (self.rows.width, Vec::with_capacity(words.len() / self.rows.width));
        let hashes = Vec::from_iter(words.chunks_exact(width).map(hash));
        for (part, hashes) in words.chunks(TOUCHED * width).zip(hashes.chunks(TOUCHED)) {
            let touch = |sum: u32, [high, _]: &[u32; 2]| sum ^ self.slots[self.home(*high)][2];
            std::hint::black_box(hashes.iter().fold(0, touch));
            numbers.extend(
                part.chunks_exact(width).zip(hashes).map(|(row, hash)| self.find(row, *hash)),
            );
        }
        numbers
    }

    fn add(&mut self, row: &[u64], [high, low]: [u32; 2], place: usize) -> u32 {
        row.iter().for_each(|word| self.rows.words.push(*word));
        self.rows.count += 1;
        self.slots[place] = [high, low, self.rows.count as u32];
        if self.rows.count > self.slots.len() / 8 * 5 {
            // Slots lie in the order of their hashes, so this writes nearly in order too.
            let larger = vec![[0; 3]; 2 * self.slots.len()];
            for slot in
                std::mem::replace(&mut self.slots, larger).into_iter().filter(|it| it[2] > 0)
            {
                let mut place = self.home(slot[0]);
                while self.slots[place][2] > 0 {
                    place = (place + 1) & (self.slots.len() - 1);
                }
                self.slots[place] = slot;
            }
        }
        self.rows.count as u32 - 1
    }
}

/// Each step can be undone, so no two words have one hash.
#[inline(always)]
fn hash(row: &[u64]) -> [u32; 2] {
    let mix = |hash: u64, word: &u64| {
        (hash ^ word ^ word >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32)
    };
    let hash = row.iter().fold(0, mix).wrapping_mul(0xd6e8_feb8_6659_fd93);
    [(hash >> 32) as u32, hash as u32]
}
