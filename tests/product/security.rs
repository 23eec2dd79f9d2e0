//! Mutual TLS, and what each role may do.

use sublet_client::Tls;
use sublet_client::internal::{REGISTRY, endpoint, server_name};
use sublet_proto::v1::peer_service_client::PeerServiceClient;
use sublet_proto::v1::registry_service_client::RegistryServiceClient;
use sublet_proto::{message, v1};
use tonic::Code;
use tonic_types::StatusExt;

use crate::lab::{Daemon, Lab, eventually};
use crate::{PAIR, Pair};

fn secure_pair(lab: &Lab) -> Pair {
    lab.json("certs --scenario sublet.toml operator manager/east/shop manager/east/other");
    let registry = lab.serve("registry --tls certs/registry");
    let site =
        |name| lab.site(name, &format!("--registry {} --tls certs/site.{name}", registry.address));
    Pair { east: site("east"), west: site("west"), registry }
}

#[test]
fn sites_trade_over_tls_and_the_audit_log_names_the_caller() {
    let lab = Lab::new(PAIR);
    let pair = secure_pair(&lab);
    lab.tell(&pair.west, "demand mail 0 --tls certs/manager.west");
    lab.tell(&pair.east, "demand shop 2 --tls certs/manager.east.shop");
    let last =
        || lab.tell(&pair.west, "audit west-1 --tls certs/reader.west")["decisions"][0].clone();
    eventually("west lends", || last()["action"] == "lend");
    assert_eq!(last()["caller"], "site/east");
}

#[test]
fn each_role_can_do_only_its_own_part() {
    let lab = Lab::new(PAIR);
    let pair = secure_pair(&lab);
    let commands = ["status", "demand shop 1", "node east-1 up", "resume east-1", "backup copy"];
    let roles = [
        ("operator", 5),
        ("operator.east", 5),
        ("manager.east", 3),
        ("manager.east.shop", 2),
        ("manager.east.other", 1),
        ("reader.east", 1),
        ("site.east", 1),
        ("operator.west", 0),
        ("site.west", 0),
        ("registry", 0),
    ];
    for (role, allowed) in roles {
        for (index, command) in commands.iter().enumerate() {
            let ran =
                lab.run(&format!("{command} --site {} --tls certs/{role}", pair.east.address));
            assert_eq!(ran.code, Some(i32::from(index >= allowed)), "{role}, {command}: {ran:?}");
        }
    }
    let demand = format!("demand shop 1 --site {} --tls certs/reader.east", pair.east.address);
    lab.fails(&demand, 1, &["reader/east may not do this; it takes the role manager/east"]);
}

#[tokio::test]
async fn a_site_can_act_only_as_itself() {
    let lab = Lab::new(PAIR);
    let pair = secure_pair(&lab);
    lab.json("certs site/north");
    let dial = |role: &str, daemon: &Daemon, name: &str| {
        let tls = Tls::load(lab.path("certs").join(role)).unwrap();
        endpoint(&daemon.address.parse().unwrap(), Some(&tls), name).unwrap().connect_lazy()
    };
    for (role, code) in [
        ("site.east", Code::Ok),
        ("site.north", Code::PermissionDenied),
        ("operator", Code::PermissionDenied),
    ] {
        let envelope = Some(message!(v1::Envelope { from: "east".into(), to: "west".into() }));
        let request = message!(v1::ReturnLeaseRequest { envelope, tokens: vec![1] });
        let mut west = PeerServiceClient::new(dial(role, &pair.west, &server_name("west")));
        assert_eq!(
            west.return_lease(request).await.err().map_or(Code::Ok, |status| status.code()),
            code,
            "{role}"
        );
    }
    let (name, address, instance) = ("east".into(), pair.west.address.clone(), "x".into());
    let mut registry = RegistryServiceClient::new(dial("site.north", &pair.registry, REGISTRY));
    let refusal = registry
        .register(message!(v1::RegisterRequest { name, address, instance }))
        .await
        .unwrap_err();
    assert_eq!(refusal.get_details_error_info().unwrap().reason, "WRONG_ROLE");

    // A daemon's own checks hold even for a client that does not check whom it has reached.
    let mut east = v1::site_service_client::SiteServiceClient::new(dial(
        "operator.west",
        &pair.east,
        "site.sublet",
    ));
    assert_eq!(
        east.reload(v1::ReloadRequest::default()).await.unwrap_err().code(),
        Code::PermissionDenied
    );
}

#[test]
fn a_wrong_certificate_or_none_is_refused() {
    let lab = Lab::new(PAIR);
    let pair = secure_pair(&lab);
    let status = format!("status --site {}", pair.east.address);
    lab.fails(&status, 1, &["--tls"]);
    lab.json("certs operator --out foreign");
    lab.fails(&format!("{status} --tls foreign/operator"), 1, &["certificate"]);
    // Now the client trusts the daemon, and it is the daemon that must refuse.
    lab.write("foreign/operator/ca.pem", &lab.read("certs/ca.pem"));
    lab.fails(&format!("{status} --tls foreign/operator"), 1, &["one CA"]);
    lab.write("foreign/operator/key.pem", &lab.read("certs/operator/key.pem"));
    lab.fails(
        &format!("{status} --tls foreign/operator"),
        2,
        &["foreign/operator", "sublet certs"],
    );
    lab.fails(&format!("{status} --tls certs"), 2, &["cert.pem"]);
    let serve = "serve site --name east --data other --listen 127.0.0.1:0";
    lab.fails(&format!("{serve} --tls certs/site.west"), 2, &["is for site/west"]);
}

#[test]
fn plain_text_is_for_loopback() {
    let lab = Lab::new(PAIR);
    lab.fails("serve registry --listen 0.0.0.0:0", 2, &["--tls", "--insecure"]);
    lab.fails("serve site --name east --data east --listen [::]:0", 2, &["--tls", "--insecure"]);
    lab.fails("serve registry --listen 127.0.0.1:0 --metrics 0.0.0.0:0", 2, &["--insecure"]);
}

#[test]
fn a_revoked_site_is_cut_off_and_is_back_with_a_new_certificate_and_no_restart() {
    let lab = Lab::new(PAIR);
    let pair = secure_pair(&lab);
    let hears_east = || {
        lab.tell(&pair.west, "status --tls certs/reader.west")["peers"]["east"]["connected"] == true
    };
    eventually("they have met", hears_east);
    // A copy of east's first certificate is about, and east has been given a second.
    std::fs::create_dir(lab.path("stolen")).unwrap();
    for file in ["ca.pem", "cert.pem", "key.pem"] {
        lab.write(&format!("stolen/{file}"), &lab.read(&format!("certs/site.east/{file}")));
    }
    lab.json("certs site/east");
    let thief = format!("status --registry {} --tls stolen", pair.registry.address);
    let health = format!("health {} --tls stolen", pair.registry.address);
    assert_eq!(lab.run(&health).code, Some(0));

    lab.json("certs --revoke site/east");
    eventually("the open connection is cut", || !hears_east());
    eventually("the copy is refused", || lab.run(&health).code == Some(1));
    lab.fails(&thief, 1, &["revoked"]);
    lab.fails(
        &format!("status --site {} --tls certs/reader.east", pair.east.address),
        1,
        &["has been revoked"],
    );

    lab.json("certs site/east");
    eventually("it is heard again", hears_east);
    lab.tell(&pair.west, "demand mail 0 --tls certs/manager.west");
    lab.tell(&pair.east, "demand shop 2 --tls certs/manager.east");
    eventually("it borrows", || {
        lab.tell(&pair.east, "status --tls certs/reader.east")["workloads"]["east/shop"]["borrowed"]
            == 1
    });
    assert_eq!(lab.run(&health).code, Some(1));
    lab.fails("certs --revoke site/nowhere", 2, &["no certificate of site/nowhere"]);
}

#[test]
fn a_daemon_tells_when_its_certificate_expires_and_keeps_it_if_the_next_is_bad() {
    let lab = Lab::new(PAIR);
    lab.json("certs registry operator --days 10");
    let registry = lab.serve("registry --tls certs/registry --metrics 127.0.0.1:0");
    let days_left = || {
        let page = registry.metrics();
        let line = page.lines().find(|line| line.contains("certificate=\"own\"")).unwrap();
        let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
        ((line.rsplit(' ').next().unwrap().parse::<f64>().unwrap() - now) / 86_400.0).round()
    };
    assert_eq!(days_left(), 10.0);
    lab.write("certs/registry/key.pem", &lab.read("certs/operator/key.pem"));
    eventually("it complains", || lab.read("daemons.log").contains("the old certificates stay"));
    lab.json(&format!("health {} --tls certs/operator", registry.address));
    lab.json("certs registry --days 400");
    eventually("it has the new one", || days_left() == 400.0);
}
