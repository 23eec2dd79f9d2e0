//! Sets of workloads or sites, for the loop that every event goes through.
//!
//! Nearly all are of one word, for which a general bit set's checks and wide blocks cost more than the work.

#[derive(Debug, Clone, Default)]
pub(crate) struct Set {
    first: u64,
    rest: Box<[u64]>,
}

/// In rising order, the bits of the words that `word` gives.
struct Members<Word> {
    word: Word,
    bits: u64,
    index: usize,
    words: usize,
}

impl<Word: Fn(usize) -> u64> Iterator for Members<Word> {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        while self.bits == 0 {
            if self.index >= self.words {
                return None;
            }
            self.bits = (self.word)(self.index);
            self.index += 1;
        }
        let bit = self.bits.trailing_zeros() as usize;
        self.bits &= self.bits - 1;
        Some(64 * self.index + bit)
    }
}

impl Set {
    /// For members below `size`.
    pub fn new(size: usize) -> Self {
        Self { first: 0, rest: vec![0; size.saturating_sub(1) / 64].into() }
    }

    pub fn of(size: usize, members: impl IntoIterator<Item = usize>) -> Self {
        let mut set = Self::new(size);
        members.into_iter().for_each(|member| set.set(member, true));
        set
    }

    #[inline(always)]
    pub fn set(&mut self, member: usize, is_in: bool) {
        let word = if member < 64 { &mut self.first } else { &mut self.rest[member / 64 - 1] };
        *word = *word & !(1 << (member % 64)) | u64::from(is_in) << (member % 64);
    }

    #[inline(always)]
    pub fn contains(&self, member: usize) -> bool {
        let word = if member < 64 { self.first } else { self.rest[member / 64 - 1] };
        word >> (member % 64) & 1 == 1
    }

    #[inline(always)]
    pub fn add_all(&mut self, other: &Self) {
        self.first |= other.first;
        self.rest.iter_mut().zip(&other.rest).for_each(|(word, other)| *word |= other);
    }

    #[inline(always)]
    pub fn clear(&mut self) {
        self.first = 0;
        if !self.rest.is_empty() {
            self.rest.fill(0);
        }
    }

    #[inline(always)]
    pub fn iter(&self) -> impl Iterator<Item = usize> {
        self.shared_with(self)
    }

    #[inline(always)]
    pub fn shared_with(&self, other: &Self) -> impl Iterator<Item = usize> {
        let word = move |index: usize| self.rest[index] & other.rest[index];
        Members { word, bits: self.first & other.first, index: 0, words: self.rest.len() }
    }

    /// The greatest member below `end`.
    #[inline(always)]
    pub fn last_below(&self, end: usize) -> Option<usize> {
        let last = end.checked_sub(1)?.min(64 * self.rest.len() + 63);
        let (mut index, mut mask) = (last / 64, u64::MAX >> (63 - last % 64));
        while index > 0 {
            if let Some(bit) = (self.rest[index - 1] & mask).checked_ilog2() {
                return Some(64 * index + bit as usize);
            }
            (index, mask) = (index - 1, u64::MAX);
        }
        (self.first & mask).checked_ilog2().map(|bit| bit as usize)
    }

    #[inline(always)]
    pub fn last(&self) -> Option<usize> {
        match self.rest.is_empty() {
            true => self.first.checked_ilog2().map(|bit| bit as usize),
            false => self.last_below(usize::MAX),
        }
    }

    #[inline(always)]
    pub fn falling(&self) -> impl Iterator<Item = usize> {
        let mut end = usize::MAX;
        std::iter::from_fn(move || self.last_below(end).inspect(|member| end = *member))
    }
}

#[test]
fn a_set_gives_its_members_either_way_across_words() {
    let members = [0, 5, 63, 64, 127, 192, 199];
    let (set, odd) = (Set::of(200, members), Set::of(200, (1..200).step_by(2)));
    assert!(set.iter().eq(members) && set.falling().eq(members.into_iter().rev()));
    assert!(set.shared_with(&odd).eq([5, 63, 127, 199]));
    assert!((0..200).all(|member| set.contains(member) == members.contains(&member)));
}
