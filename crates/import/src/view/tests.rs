use super::*;

/// The same moves on plain lists, element by element.
fn moved(list: &[i64], from: &[usize], to: &[usize], source: impl Fn(&mut [i64])) -> Vec<i64> {
    let element = |at: usize| {
        let place = |axis: usize| (at / count(&to[axis + 1..]) % to[axis]) as i64;
        let mut index: Vec<i64> = (0..to.len()).map(place).collect();
        source(&mut index);
        if index.contains(&HOLE) {
            return HOLE;
        }
        let pairs = index.iter().zip(from);
        list[pairs.fold(0, |flat, (&at, &length)| flat * length + at as usize)]
    };
    (0..count(to)).map(element).collect()
}

#[test]
fn random_chains_of_moves_agree_with_plain_lists() {
    for seed in 0..2000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut view = View::contiguous(&[2, 6, 1, 4]);
        let mut list: Vec<i64> = (0..48).collect();
        for _ in 0..6 {
            let from = view.dims.clone();
            let axis = random.usize(..4);
            let place = |_| match random.i64(-1..from[axis] as i64) {
                -1 => HOLE,
                place => place,
            };
            let places: Vec<i64> = (0..1 + seed % 4).map(place).collect();
            let taken = view.take(axis, &places);
            let taken_list = moved(&list, &from, &taken.dims, |index| {
                index[axis] = places[index[axis] as usize]
            });
            match random.usize(..4) {
                0 => {
                    let mut order = [0, 1, 2, 3];
                    random.shuffle(&mut order);
                    view = view.transpose(&order);
                    list = moved(&list, &from, &view.dims, |index| {
                        index.copy_from_slice(&chosen(index, &inverse(&order)))
                    });
                }
                1 => (view, list) = (taken, taken_list),
                2 => {
                    view = View::concat(axis, &[view, taken]);
                    list = interleave(&[list, taken_list], count(&from[..axis]));
                }
                _ => {
                    let mut dims = from.clone();
                    let factor = (2..=from[axis]).find(|factor| from[axis].is_multiple_of(*factor));
                    dims[axis] /= factor.unwrap_or(1);
                    dims[random.usize(..4)] *= factor.unwrap_or(1);
                    view = view.reshape(&dims);
                }
            }
            assert_eq!(view.offsets.to_vec(), list, "seed {seed}");
            let repeated = view.compact().broadcast(&view.dims);
            assert_eq!(repeated.offsets.to_vec(), list, "seed {seed}");
        }
    }
}

#[test]
fn shifted_windows_need_no_list_longer_than_the_tokens() {
    let image = View::contiguous(&[56, 56, 96]);
    let rolled = View::concat(0, &[image.slice(0, 3..56), image.slice(0, 0..3)]);
    let windows = rolled
        .reshape(&[8, 7, 8, 7, 96])
        .transpose(&[0, 2, 1, 3, 4]);
    let lengths = windows.offsets.digits().iter().map(|terms| terms.len());
    assert!(lengths.max() <= Some(56 * 56));
}
