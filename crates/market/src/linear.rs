//! Small systems of linear equations.

/// Each row is its coefficients and then its right side. Gives the solution and the determinant, unless that is zero.
pub(crate) fn solve(mut rows: Vec<Vec<f64>>) -> Option<(Vec<f64>, f64)> {
    let (size, mut determinant) = (rows.len(), 1.0);
    for at in 0..size {
        let best = (at..size).max_by(|a, b| rows[*a][at].abs().total_cmp(&rows[*b][at].abs()))?;
        rows.swap(at, best);
        let pivot = rows[at].clone();
        determinant *= if best == at { pivot[at] } else { -pivot[at] };
        for (_, row) in rows.iter_mut().enumerate().filter(|(other, _)| *other != at) {
            let factor = row[at] / pivot[at];
            row.iter_mut().zip(&pivot).for_each(|(it, by)| *it -= factor * by);
        }
    }
    let solution: Vec<f64> = rows.iter().enumerate().map(|(at, row)| row[size] / row[at]).collect();
    solution.iter().all(|it| it.is_finite()).then_some((solution, determinant))
}
