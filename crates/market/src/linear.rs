//! Small systems of linear equations.

/// Each row is its coefficients and then its right side. Gives the solution and the determinant, unless that is zero.
pub(crate) fn solve(mut rows: Vec<Vec<f64>>) -> Option<(Vec<f64>, f64)> {
    let (size, mut determinant) = (rows.len(), 1.0);
    for column in 0..size {
        let best = (column..size)
            .max_by(|a, b| rows[*a][column].abs().total_cmp(&rows[*b][column].abs()))?;
        rows.swap(column, best);
        let pivot = rows[column].clone();
        determinant *= if best == column { pivot[column] } else { -pivot[column] };
        for (_, row) in rows.iter_mut().enumerate().filter(|(other, _)| *other != column) {
            let factor = row[column] / pivot[column];
            row.iter_mut().zip(&pivot).for_each(|(entry, by)| *entry -= factor * by);
        }
    }
    let solution: Vec<f64> =
        rows.iter().enumerate().map(|(index, row)| row[size] / row[index]).collect();
    solution.iter().all(|unknown| unknown.is_finite()).then_some((solution, determinant))
}
