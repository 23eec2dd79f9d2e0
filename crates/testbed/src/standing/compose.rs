//! A testbed as a Compose file.
//!
//! Daemons know each other only on the network `mesh`, and ports are published through `edge`. So
//! taking a container off `mesh` cuts it off from its peers, and not from its own workload manager.

use serde_json::{Value, json};
use sublet_results::Role;

use super::Testbed;
use super::services::{Service, Setting};

/// The same user as in the image.
pub(super) const USER: &str = "65532:65532";

/// Compose would take a `$` for one of its variables.
fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

impl Testbed {
    pub(super) fn container(&self, label: &str) -> String {
        format!("{}-{label}", self.project)
    }

    fn compose_service(&self, label: &str, command: Vec<String>, more: Value) -> (String, Value) {
        let mut service = json!({
            "image": literal(&self.image()),
            "container_name": self.container(label),
            "command": command.iter().map(|word| literal(word)).collect::<Vec<_>>(),
            "user": USER,
            "read_only": true,
            "cap_drop": ["ALL"],
        });
        more.as_object()
            .into_iter()
            .flatten()
            .for_each(|(key, value)| service[key] = value.clone());
        (label.to_owned(), service)
    }

    /// `scenario` is the file to mount, as the Compose file should name it.
    pub(super) fn compose_file(&self, scenario: &str) -> Result<String, serde_norway::Error> {
        let setting = Setting {
            in_container: true,
            scenario: "/sublet.toml",
            certificates: "/certs",
            data: "/data",
            services: &self.services,
            settings: &self.settings,
            observes: self.observes,
            is_brokered: self.is_brokered,
        };
        let daemon = |service: &Service| {
            let how = if service.role == Role::Dashboard {
                "--dashboard".into()
            } else {
                service.tls(&setting)
            };
            let mut volumes = vec![
                json!("certs:/certs:ro"),
                json!({ "type": "bind", "source": literal(scenario), "target": setting.scenario, "read_only": true }),
            ];
            volumes.extend(service.has_data().then(|| json!(format!("{}:/data", service.label))));
            // Each check starts a process, so many services are checked less often.
            let interval = format!("{}s", self.services.len().max(5));
            let more = json!({
                "depends_on": { "certs": { "condition": "service_completed_successfully" } },
                "restart": "unless-stopped",
                "ports": [format!("{}:{}", service.address(), service.port)],
                "volumes": volumes,
                "networks": { "edge": {}, "mesh": { "aliases": [service.alias()] } },
                "healthcheck": { "test": ["CMD", "/sublet", "health", how, service.address()], "interval": interval, "timeout": "5s" },
            });
            self.compose_service(&service.label, service.arguments(&setting), more)
        };
        let once = json!({ "volumes": ["certs:/certs"], "network_mode": "none" });
        let certs = self.compose_service("certs", self.certs_arguments("/certs"), once);
        let data = self
            .services
            .iter()
            .filter(|service| service.has_data())
            .map(|service| service.label.clone());
        serde_norway::to_string(&json!({
            "services": Value::from_iter(self.services.iter().map(daemon).chain([certs])),
            "volumes": Value::from_iter(data.chain(["certs".into()]).map(|name| (name, json!({})))),
            "networks": { "edge": {}, "mesh": { "name": self.container("mesh"), "internal": true } },
        }))
    }
}
