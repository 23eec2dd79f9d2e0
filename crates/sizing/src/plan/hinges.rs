//! Minimises a sum of hinges, each over a few neighbouring variables, by an interior-point method.

const MOST_ROUNDS: usize = 90;

/// `weight` times the greater of zero and a linear form.
pub(super) struct Hinge {
    pub weight: f64,
    /// The form has this variable and the two after it.
    pub first: usize,
    pub factors: [f64; 3],
    pub constant: f64,
}

impl Hinge {
    fn slope_at(&self, values: &[f64]) -> f64 {
        self.factors.iter().zip(&values[self.first..]).map(|(factor, value)| factor * value).sum()
    }
}

/// A hinge's multiplier, and the parts of its form above and below zero.
#[derive(Clone, Copy)]
struct Iterate {
    price: f64,
    above: f64,
    below: f64,
}

/// Solves a symmetric system in place. Each row is given from its diagonal on.
fn solve_banded(band: &mut [[f64; 3]], values: &mut [f64]) {
    let count = band.len() - 2;
    for row in 0..count {
        let [pivot, next, after] = band[row];
        // What rounding leaves of a pivot says nothing, and its variable then stays.
        let inverse = if pivot > 1e-100 { pivot.recip() } else { 0.0 };
        band[row] = [inverse, next * inverse, after * inverse];
        band[row + 1][0] -= next * next * inverse;
        band[row + 1][1] -= next * after * inverse;
        band[row + 2][0] -= after * after * inverse;
        values[row + 1] -= next * inverse * values[row];
        values[row + 2] -= after * inverse * values[row];
    }
    values[count..].fill(0.0);
    for row in (0..count).rev() {
        let [inverse, next, after] = band[row];
        values[row] = values[row] * inverse - next * values[row + 1] - after * values[row + 2];
    }
}

/// Gives each hinge's multiplier, from 0 to its weight, near the least of the hinges plus `costs` times the variables.
/// `scale` is about what a multiplier will be.
pub(super) fn multipliers(hinges: &[Hinge], costs: &[f64], scale: f64) -> Vec<f64> {
    let start = |hinge: &Hinge| {
        let (price, size) = (scale.min(hinge.weight / 2.0), 100.0 * scale);
        Iterate { price, above: size / (hinge.weight - price), below: size / price }
    };
    let (mut all, mut values) =
        (Vec::from_iter(hinges.iter().map(start)), vec![0.0; costs.len() + 2]);
    let mut centring = 0.3;
    for _ in 0..MOST_ROUNDS {
        let gaps = hinges
            .iter()
            .zip(&all)
            .map(|(hinge, it)| it.above * (hinge.weight - it.price) + it.below * it.price);
        let gap = gaps.sum::<f64>() / (2 * hinges.len()) as f64;
        if gap < 1e-7 * scale {
            break;
        }
        let (aim, mut band) = (centring * gap, vec![[0.0; 3]; values.len()]);
        let mut step = Vec::from_iter(costs.iter().map(|cost| -cost).chain([0.0; 2]));
        let newton = |(hinge, it): (&Hinge, &Iterate)| {
            let (per_rest, per_price) = ((hinge.weight - it.price).recip(), it.price.recip());
            let ease = (it.above * per_rest + it.below * per_price).recip();
            let error = hinge.slope_at(&values) + hinge.constant + aim * (per_price - per_rest);
            for (one, factor) in hinge.factors.iter().enumerate() {
                step[hinge.first + one] -= factor * (it.price + ease * error);
                let row = band[hinge.first + one].iter_mut().zip(&hinge.factors[one..]);
                row.for_each(|(entry, other)| *entry += ease * factor * other);
            }
            [per_rest, per_price, ease, error]
        };
        let parts = Vec::from_iter(hinges.iter().zip(&all).map(newton));
        solve_banded(&mut band, &mut step);
        // The greatest share that a whole step would take from anything that must stay above zero.
        let (mut of_prices, mut of_parts) = (0.0_f64, 0.0_f64);
        let change =
            |((hinge, it), [per_rest, per_price, ease, error]): ((&Hinge, &Iterate), [f64; 4])| {
                let price = ease * (hinge.slope_at(&step) + error);
                let above = (aim + it.above * price) * per_rest - it.above;
                let below = (aim - it.below * price) * per_price - it.below;
                of_prices = of_prices.max(price * per_rest).max(-price * per_price);
                of_parts = of_parts.max(-above / it.above).max(-below / it.below);
                Iterate { price, above, below }
            };
        let changes = Vec::from_iter(hinges.iter().zip(&all).zip(parts).map(change));
        if !changes.iter().all(|it| (it.price + it.above + it.below).is_finite()) {
            break;
        }
        let [for_prices, for_parts] = [of_prices, of_parts].map(|most| (0.95 / most).min(1.0));
        values.iter_mut().zip(step).for_each(|(value, by)| *value += for_parts * by);
        for (it, by) in all.iter_mut().zip(changes) {
            it.price += for_prices * by.price;
            it.above += for_parts * by.above;
            it.below += for_parts * by.below;
        }
        centring = (1.0 - for_prices.min(for_parts)).powi(2).clamp(0.1, 0.5);
    }
    all.iter().zip(hinges).map(|(it, hinge)| it.price.clamp(0.0, hinge.weight)).collect()
}
