//! Places in a memory for things that each need theirs only during some launches.

use std::ops::Range;

pub fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

/// Offsets handed out for spans of launches.
#[derive(Default)]
pub struct Arena {
    /// Bytes with the launches that hold them, in order of offset.
    taken: Vec<(Range<usize>, Range<usize>)>,
}

impl Arena {
    /// Takes the lowest gap that is free during all of `launches`, if it ends by `limit`.
    pub fn take(&mut self, bytes: usize, launches: Range<usize>, limit: usize) -> Option<usize> {
        let mut start = 0;
        for (rival, held) in &self.taken {
            if overlap(held, &launches) && rival.start < start + bytes {
                start = start.max(rival.end);
            }
        }
        if start + bytes > limit {
            return None;
        }
        let position = self.taken.partition_point(|(other, _)| other.start < start);
        self.taken
            .insert(position, (start..start + bytes, launches));
        Some(start)
    }

    pub fn high_water(&self) -> usize {
        self.taken
            .iter()
            .map(|(bytes, _)| bytes.end)
            .max()
            .unwrap_or(0)
    }
}

/// A wish for `bytes` during `launches`, at an offset from which they end by `limit`.
pub struct Claim {
    pub bytes: usize,
    pub launches: Range<usize>,
    pub limit: usize,
    /// What is lost if it is not met.
    pub worth: usize,
}

/// The offset of each claim that can be met.
///
/// They are served in their order. But a small one that lasts long may then find gaps only beyond its limit. So those
/// that fail go to the front for another try, and the try that loses least counts.
pub fn fit(claims: &[Claim]) -> Vec<Option<usize>> {
    const MAX_TRIES: usize = 6;
    let mut order: Vec<_> = (0..claims.len()).collect();
    let mut best = (usize::MAX, Vec::new());
    for _ in 0..MAX_TRIES {
        let mut arena = Arena::default();
        let mut offsets = vec![None; claims.len()];
        for &index in &order {
            let claim = &claims[index];
            offsets[index] = arena.take(claim.bytes, claim.launches.clone(), claim.limit);
        }
        let failed = order.iter().filter(|&&index| offsets[index].is_none());
        let lost = failed.map(|&index| claims[index].worth).sum();
        order.sort_by_key(|&index| offsets[index].is_some());
        if lost < best.0 {
            best = (lost, offsets);
        }
        if lost == 0 {
            break;
        }
    }
    best.1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_is_reused_only_after_its_last_launch() {
        let mut arena = Arena::default();
        assert_eq!(arena.take(60, 0..2, 100), Some(0));
        assert_eq!(arena.take(10, 0..9, 100), Some(60));
        assert_eq!(arena.take(40, 1..3, 100), None);
        assert_eq!(arena.take(40, 2..4, 100), Some(0));
        assert_eq!(
            arena.take(30, 2..4, 100),
            Some(70),
            "the gap below is too small"
        );
        assert_eq!(arena.take(20, 3..4, 100), Some(40));
        assert_eq!(arena.high_water(), 100);
    }

    #[test]
    fn a_small_claim_that_lasts_long_goes_ahead_of_those_that_would_crowd_it_out() {
        let claim = |bytes, launches, limit| Claim {
            bytes,
            launches,
            limit,
            worth: bytes,
        };
        let mut claims = vec![claim(80, 0..2, 100), claim(10, 0..9, 50)];
        assert_eq!(fit(&claims), [Some(10), Some(0)]);
        claims[0].limit = 85;
        assert_eq!(fit(&claims), [Some(0), None], "the larger is worth more");
    }
}
