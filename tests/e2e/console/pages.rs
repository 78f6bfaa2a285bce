//! What people do in the console, by keyboard alone.

use serde_json::json;

use super::browser::Browser;
use crate::support::{Fault, Options, World, block, eventually, report, text};

#[test]
fn a_responder_goes_from_an_accessor_to_a_complete_receipt() {
    let world = World::with(Options { proxy: true, ..Options::default() });
    let (git, github) = (world.reader("git"), world.reader("github"));
    let (gits, githubs) = (world.issue(&git), world.issue(&github));
    world.read(&gits, &git.secret()).ok();
    assert_eq!(world.read(&gits, &github.secret()).status, 403);
    eventually("both calls are in the ledger", || world.view(&gits)["uses_seen"] == 2);

    let browser = Browser::sign_in(&world.key("rita", &["responder"]));
    browser.shows("2 approved skills 2 live credentials");
    browser.enter("Search", "secret/skills/github/api");
    browser.shows(&format!("github {:.12} approved {} read", github.hash, github.secret()));
    browser.shows(&format!("git {} read denied", github.secret()));

    browser.enter("Search", &text(&gits["accessor"]));
    browser.shows(&format!("{} active", text(&gits["credential_id"])));
    browser.shows(&format!("credential used read {}", git.secret()));
    browser.follow("git");
    browser.shows(&format!("read {}", git.secret()));
    let bars = "['issued', 'used', 'blocked'].map(it => document.querySelector(`svg.${it} rect`).getBoundingClientRect().height > 10)";
    assert_eq!(browser.evaluate(bars), json!([true, true, true]));
    browser.follow("blocks");
    browser.shows(&format!("denied: read {}", github.secret()));

    browser.follow("Revoke this skill");
    world.proxy().set(|_| Some(Fault::Refuse));
    browser.enter("Reason", "it read another skill's path");
    browser.shows("Access is not cut yet");
    world.proxy().heal();
    browser.shows("skill git complete");
    browser.shows(&format!("could have read {}", git.secret()));
    eventually("it stops reloading", || !browser.text().contains("This page reloads"));
    assert_eq!(world.read(&gits, &git.secret()).status, 403);
    assert_eq!(world.read(&githubs, &github.secret()).status, 200);
    let order = &world.ledger("kind=revocation_locked")[0];
    assert_eq!(
        (&order["actor"], &order["reason"]),
        (&json!("rita"), &json!("it read another skill's path"))
    );

    browser.follow("Credentials");
    browser.follow(&text(&githubs["credential_id"]));
    browser.follow("Revoke this credential");
    browser.enter("Reason", "just this one");
    browser.shows("of github complete");
    assert_eq!(world.read(&githubs, &github.secret()).status, 403);
    assert_eq!(world.read(&world.issue(&github), &github.secret()).status, 200);

    browser.follow("Sign out");
    browser.open("/revocations");
    browser.shows("Sign in");
    assert_eq!(browser.complaints(), [""; 0]);
}

#[test]
fn outside_text_stays_text_and_a_finding_is_acknowledged() {
    const MARKUP: &str = "\"><img src=x onerror=alert(1)><b id=planted>";
    let world = World::start();
    let grant = "credentials: {vault: [{path: secret/data/skills/sly/api, capabilities: [read]}]}";
    let skill = world.skill("sly", &format!("env: {{NOTE: '{MARKUP}'}}\n{grant}"), &[]);
    report(&world, &skill, json!([block(&format!("{MARKUP}\u{202e}moc.live"), 1)]));
    let mut request = skill.request();
    request["instance_id"] = MARKUP.into();
    let credential = world.api.post("credentials", request).ok();
    assert_eq!(world.read(&credential, "secret/data/%3Cb%20id=planted%3E").status, 403);
    eventually("the call is in the ledger", || world.view(&credential)["uses_seen"] == 1);
    let policy = text(&credential["policy_names"][0]);
    world
        .vault
        .post(
            &format!("sys/policies/acl/{policy}"),
            json!({"policy": "path \"<b id=planted>\" {capabilities = [\"read\"]}"}),
        )
        .ok();
    world.run(["reconcile"]).exits(1);
    let receipt = world.api.post("skills/sly/revoke", json!({"reason": MARKUP})).ok();

    let browser = Browser::sign_in(&world.api);
    for (page, words) in [
        ("/skills/sly".into(), "<b id=planted>"),
        ("/skills/sly?history=blocks".into(), r"<b id=planted>\u{202e}moc.live"),
        ("/skills/sly?history=everything".into(), MARKUP),
        ("/credentials".into(), MARKUP),
        (format!("/credentials/{}", text(&credential["credential_id"])), MARKUP),
        ("/search?q=secret/data".into(), "secret/data/<b id=planted>"),
        ("/search?q=</title><b id=planted>".into(), "<b id=planted>"),
        ("/revocations".into(), MARKUP),
        (format!("/revocations/{}", text(&receipt["revocation_id"])), MARKUP),
        ("/findings".into(), "policy drift"),
    ] {
        browser.open(&page);
        browser.shows(words);
        let planted = "document.querySelectorAll('#planted, main img, script').length";
        assert_eq!(browser.evaluate(planted), 0, "{page}");
    }
    assert_eq!(browser.complaints(), [""; 0]);

    browser.enter("Why this needs nothing more", "a drill");
    let entry = &world.ledger("kind=finding_acknowledged")[0];
    assert_eq!((&entry["actor"], &entry["reason"]), (&json!("admin"), &json!("a drill")));

    let token = text(&credential["client_token"]);
    browser.enter("Search", &token);
    browser.shows("that is a token");
    let seen = browser.evaluate("location.href + document.documentElement.outerHTML");
    assert!(!text(&seen).contains(&token) && !world.broker.log().contains(&token));
}

#[test]
fn a_reviewer_approves_one_operation_and_rejects_another() {
    let world = World::shared();
    let skill = world.skill("console-deployer", "risk_tier: L3\ntools: [deploy, purge]", &[]);
    let call = |tool: &str| json!({"tool": tool, "arguments": {"to": "<i>prod</i>"}, "project_root": "/p"});
    let propose = |tool: &str| {
        let mut request = call(tool);
        (request["skill_id"], request["manifest_hash"]) = (json!(skill.id), json!(skill.hash));
        world.api.post("operations", request).ok()
    };
    let (deploy, purge) = (propose("deploy"), propose("purge"));
    let consume = |it: &serde_json::Value| {
        let route = format!("operations/{}/consume", text(&it["operation_id"]));
        world.api.post(&route, call(it["tool"].as_str().unwrap())).status == 200
    };
    assert!(!consume(&deploy));

    let browser = Browser::sign_in(&world.key("console-approver", &["reviewer"]));
    browser.open("/operations?skill_id=console-deployer");
    browser.follow("deploy");
    browser.shows(r#"Arguments to "<i>prod</i>""#);
    browser.shows(&text(&deploy["fingerprint"]));
    browser.follow("Approve exactly this");
    browser.shows("deploy approved");
    browser.open("/operations?skill_id=console-deployer");
    browser.follow("purge");
    browser.enter("Why not", "not today");
    browser.shows("purge rejected");
    assert_eq!([&deploy, &deploy, &purge].map(consume), [true, false, false]);
}
