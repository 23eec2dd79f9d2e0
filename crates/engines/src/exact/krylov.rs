//! GMRES, towards a vector that a linear map takes to zero.

use rayon::prelude::*;

/// Sums are taken over parts of this length, so that they are the same on any number of threads.
pub(super) const PART: usize = 1 << 13;

fn dot(a: &[f64], b: &[f64]) -> f64 {
    // Several partial sums, so that the additions need not wait for each other.
    let ((a_chunks, a_rest), (b_chunks, b_rest)) = (a.as_chunks::<8>(), b.as_chunks::<8>());
    let mut sums = [0.0; 8];
    for (a, b) in a_chunks.iter().zip(b_chunks) {
        (0..8).for_each(|lane| sums[lane] += a[lane] * b[lane]);
    }
    sums.iter().sum::<f64>() + a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum::<f64>()
}

pub(super) fn add_scaled(factor: f64, addend: &[f64], sum: &mut [f64]) {
    sum.iter_mut().zip(addend).for_each(|(sum, addend)| *sum += factor * addend);
}

/// The product of `vector` with each of `basis`, and last with itself.
fn products(basis: &[Vec<f64>], vector: &[f64]) -> Vec<f64> {
    let of_part = |(index, part): (usize, &[f64])| -> Vec<f64> {
        let others = basis.iter().map(|other| &other[index * PART..][..part.len()]);
        others.chain([part]).map(|other| dot(other, part)).collect()
    };
    let mut sums = vec![0.0; basis.len() + 1];
    for part in vector.par_chunks(PART).enumerate().map(of_part).collect::<Vec<_>>() {
        add_scaled(1.0, &part, &mut sums);
    }
    sums
}

/// Gives the length of what is left.
fn subtract(weights: &[f64], basis: &[Vec<f64>], vector: &mut [f64]) -> f64 {
    let of_part = |(index, part): (usize, &mut [f64])| {
        for (weight, other) in weights.iter().zip(basis) {
            add_scaled(-weight, &other[index * PART..], part);
        }
        dot(part, part)
    };
    let squares: Vec<f64> = vector.par_chunks_mut(PART).enumerate().map(of_part).collect();
    squares.iter().sum::<f64>().sqrt()
}

/// Takes from `vector` its part along each of `basis`. Gives those parts, and the length left.
fn orthogonalise(basis: &[Vec<f64>], vector: &mut [f64]) -> (Vec<f64>, f64) {
    let mut parts = products(basis, vector);
    let before = parts.pop().unwrap_or_default().sqrt();
    let mut length = subtract(&parts, basis, vector);
    // Where nearly all of it cancels, much of the rest is rounding.
    if length < before / 20.0 {
        let again = products(basis, vector);
        add_scaled(1.0, &again, &mut parts);
        length = subtract(&again, basis, vector);
    }
    (parts, length)
}

/// One cycle, of one step fewer than `room` has vectors. It ends early once the image of `guess`
/// is `enough` times as long as `guess`.
pub(super) fn improve(
    map: impl Fn(&[f64], &mut [f64]),
    guess: &mut [f64],
    room: &mut [Vec<f64>],
    enough: f64,
) {
    let enough = enough * products(&[], guess)[0].sqrt();
    map(guess, &mut room[0]);
    let mut length = products(&[], &room[0])[0].sqrt();
    // The least-squares problem is kept triangular by Givens rotations.
    let (mut columns, mut rotations) = (Vec::<Vec<f64>>::new(), Vec::<(f64, f64)>::new());
    let mut target = vec![length];
    while let last = columns.len()
        && last + 1 < room.len()
        && target[last].abs() > enough
    {
        let (basis, rest) = room.split_at_mut(last + 1);
        let shrink = length.recip();
        basis[last]
            .par_chunks_mut(PART)
            .for_each(|part| part.iter_mut().for_each(|value| *value *= shrink));
        map(&basis[last], &mut rest[0]);
        let mut column;
        (column, length) = orthogonalise(basis, &mut rest[0]);
        for (index, (cos, sin)) in rotations.iter().enumerate() {
            let (upper, lower) = (column[index], column[index + 1]);
            (column[index], column[index + 1]) =
                (cos * upper + sin * lower, cos * lower - sin * upper);
        }
        let radius = column[last].hypot(length);
        if !radius.is_normal() {
            break;
        }
        let (cos, sin) = (column[last] / radius, length / radius);
        column[last] = radius;
        target.push(-sin * target[last]);
        target[last] *= cos;
        rotations.push((cos, sin));
        columns.push(column);
    }
    for (index, column) in columns.iter().enumerate().rev() {
        target[index] /= column[index];
        add_scaled(-target[index], &column[..index], &mut target);
    }
    subtract(&target[..columns.len()], room, guess);
}
