//! Headless Chromium, through the few WebDriver calls that these tests need.

use std::fs::{self, File};
use std::process::Command;

use reqwest::blocking::Client;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Api, Process, Reply, Run, eventually, text, wait_for};

pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";

pub struct Browser {
    http: Client,
    session: String,
    console: String,
    _driver: Process,
    _folder: TempDir,
}

impl Browser {
    /// On the console of that broker, and signed in with that key.
    pub fn sign_in(api: &Api) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let log = folder.path().join("driver.log");
        let mut driver = Command::new("chromedriver");
        driver.arg("--port=0").env("TMPDIR", folder.path()).stdout(File::create(&log).unwrap());
        let driver = driver.start();
        let port = wait_for("chromedriver listens", || {
            let log = fs::read_to_string(&log).unwrap();
            Some(log.split_once("successfully on port ")?.1.split_once('.')?.0.to_owned())
        });
        let mut args = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-dev-shm-usage",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*",
            "--window-size=1280,900",
        ];
        if rustix::process::geteuid().is_root() {
            args.push("--no-sandbox");
        }
        let wanted =
            json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": args}}}});
        let http = Client::builder().no_proxy().tls_certs_only([]).timeout(None).build().unwrap();
        let sessions = format!("http://127.0.0.1:{port}/session");
        let id = text(&Reply::to(http.post(&sessions).json(&wanted)).ok()["value"]["sessionId"]);
        let (session, console) = (format!("{sessions}/{id}"), format!("{}/console", api.address));
        let browser = Self { http, session, console, _driver: driver, _folder: folder };
        browser.open("");
        browser.enter("API key", &api.token);
        browser.shows("Sign out");
        browser
    }

    fn call(&self, command: &str, body: Value) -> Reply {
        Reply::to(self.http.post(format!("{}/{command}", self.session)).json(&body))
    }

    pub fn open(&self, page: &str) {
        self.call("url", json!({"url": format!("{}{page}", self.console)})).ok();
    }

    /// Tries again if the page is replaced meanwhile.
    pub fn evaluate(&self, expression: &str) -> Value {
        wait_for(expression, || {
            let script = json!({"script": format!("return {expression}"), "args": []});
            let mut reply = self.call("execute/sync", script);
            (reply.status == 200).then(|| reply.body["value"].take())
        })
    }

    /// With each run of white space as one space.
    pub fn text(&self) -> String {
        text(&self.evaluate(r"document.body.innerText.replace(/\s+/g, ' ')"))
    }

    #[track_caller]
    pub fn shows(&self, words: &str) {
        eventually(&format!("the page shows `{words}`"), || self.text().contains(words));
    }

    fn press(&self, keys: &str) {
        let strokes = keys.chars().flat_map(|key| {
            ["keyDown", "keyUp"].map(|stroke| json!({"type": stroke, "value": key}))
        });
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": Vec::from_iter(strokes)});
        self.call("actions", json!({"actions": [keyboard]})).ok();
    }

    /// Tabs to the control whose name begins so, and types there. These tests have no mouse.
    #[track_caller]
    pub fn fill(&self, name: &str, keys: &str) {
        const FOCUSED: &str = "(it => it.matches('a, button, input, summary') && it.matches(':focus-visible')
            ? it.ariaLabel ?? it.labels?.[0]?.innerText ?? it.innerText : '')(document.activeElement)";
        for _ in 0..200 {
            if text(&self.evaluate(FOCUSED)).starts_with(name) {
                return self.press(keys);
            }
            self.press(TAB);
        }
        panic!("the keyboard does not reach `{name}` in: {}", self.text());
    }

    /// Fills it in, presses Enter, and waits for the page that follows.
    #[track_caller]
    pub fn enter(&self, name: &str, keys: &str) {
        self.fill(name, keys);
        self.evaluate("window.isOld = true");
        self.press(ENTER);
        let is_new = "!window.isOld && document.readyState == 'complete'";
        eventually("the next page is there", || self.evaluate(is_new) == true);
    }

    #[track_caller]
    pub fn follow(&self, name: &str) {
        self.enter(name, "");
    }

    /// What Chromium has complained of, such as a breach of the content policy or a missing file.
    pub fn complaints(&self) -> Vec<String> {
        let log = self.call("se/log", json!({"type": "browser"})).ok();
        let messages = log["value"].as_array().unwrap().iter().map(|it| text(&it["message"]));
        // The page that asks for a key has that status.
        messages.filter(|message| !message.contains("status of 401")).collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.http.delete(&self.session).send();
    }
}
