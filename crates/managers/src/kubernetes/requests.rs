//! What a pod asks of a node, as the scheduler counts it.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{PodSpec, ResourceRequirements};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

/// By resource, such as `cpu` or `nvidia.com/gpu`.
pub(super) type Amounts = BTreeMap<String, f64>;

const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// As in `250m`, `1k`, `2Gi` and `1e3`. The API server lets no other text through.
fn number(Quantity(text): &Quantity) -> f64 {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let power = |units: &[&str]| units.iter().position(|unit| *unit == &text[digits.len()..]);
    let decimal = power(&DECIMAL).map(|place| 1000_f64.powi(place as i32 - 3));
    let scale = decimal.or(power(&BINARY).map(|place| 1024_f64.powi(place as i32)));
    digits.parse().unwrap_or(0.0) * scale.unwrap_or(0.0)
}

pub(super) fn amounts(list: Option<&BTreeMap<String, Quantity>>) -> Amounts {
    list.into_iter().flatten().map(|(name, quantity)| (name.clone(), number(quantity))).collect()
}

fn requests(resources: &Option<ResourceRequirements>) -> Amounts {
    amounts(resources.as_ref().and_then(|resources| resources.requests.as_ref()))
}

fn merge(into: &mut Amounts, other: Amounts, by: fn(f64, f64) -> f64) {
    for (name, amount) in other {
        let own = into.entry(name).or_default();
        *own = by(*own, amount);
    }
}

/// The greater of what it takes while it starts and once it runs, unless it names a figure for the
/// whole pod. A sidecar runs from its place among the init containers to the end.
pub(super) fn of_pod(pod: &PodSpec) -> Amounts {
    let (mut running, mut starting, sum) = (Amounts::new(), Amounts::new(), |a, b| a + b);
    for container in pod.init_containers.iter().flatten() {
        let mut at_once = running.clone();
        merge(&mut at_once, requests(&container.resources), sum);
        if container.restart_policy.as_deref() == Some("Always") {
            running.clone_from(&at_once);
        }
        merge(&mut starting, at_once, f64::max);
    }
    pod.containers.iter().for_each(|it| merge(&mut running, requests(&it.resources), sum));
    merge(&mut running, starting, f64::max);
    running.extend(requests(&pod.resources));
    merge(&mut running, amounts(pod.overhead.as_ref()), sum);
    running
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn every_form_of_quantity_is_read() {
        let read = |text: &str| number(&Quantity(text.into()));
        assert_eq!(
            ["250m", "1k", "1.5Ki", "1e3", "2E", "3"].map(read),
            [0.25, 1e3, 1536.0, 1e3, 2e18, 3.0]
        );
    }

    #[test]
    fn init_containers_sidecars_and_the_pods_own_figure_count() {
        let asking =
            |cpus: &str| json!({ "name": "c", "resources": { "requests": { "cpu": cpus } } });
        let mut sidecar = asking("2");
        sidecar["restartPolicy"] = "Always".into();
        let cases: [(Value, f64); 5] = [
            (json!({ "initContainers": [asking("3")] }), 3.0),
            (json!({ "initContainers": [sidecar] }), 3.0),
            (json!({ "initContainers": [sidecar, asking("4")] }), 6.0),
            (json!({ "initContainers": [asking("4"), sidecar] }), 4.0),
            (json!({ "resources": asking("5")["resources"], "overhead": { "cpu": "500m" } }), 5.5),
        ];
        for (mut pod, cpus) in cases {
            pod["containers"] = json!([asking("1")]);
            assert_eq!(of_pod(&serde_json::from_value(pod.clone()).unwrap())["cpu"], cpus, "{pod}");
        }
    }
}
