//! Replies from a secret's host: in parts, in other encodings, and with short secrets.

use serde_json::json;

use super::server::Server;
use super::trial::{SECRET, STAND_IN, Trial};

#[test]
fn ranges_work_and_give_no_piece_of_the_value() {
    let server = Server::start();
    let trial = Trial::new(STAND_IN).against(&server);
    for (version, login) in [("1.1", ""), ("2", "-H X-Key:$API_KEY")] {
        let ran = trial.sh(&format!(
            "echo $API_KEY; curl -so /dev/null -H \"Authorization: $API_KEY\" https://api.test
            get() {{ curl -sS --http{version} {login} \"$@\" https://api.test/log; }}
            for range in 995-1004 1005-1005 1006-1040; do get -r $range; done; echo
            get -r -3 -w ' %header{{content-range}}\\n'; get -r 2036- -w '%{{http_code}}\\n'
            get -r 0-1009 > /tmp/part; get -C - -o /tmp/part; cat /tmp/part; echo
            get -r 1000-1001,1002-1003"
        ));
        let stand_in = ran.stdout.lines().next().unwrap().to_owned();
        assert!(stand_in != SECRET);
        let whole = format!("{0}{stand_in}{0}", ".".repeat(1000));
        let parts = format!(".....{stand_in}.....\n... bytes 2033-2035/2036\n416");
        ran.prints(&format!("{stand_in}\n{parts}\n{whole}\n{whole}")).tells("`Range` was dropped");
    }
}

#[test]
fn an_echo_in_utf16_is_scrubbed() {
    let server = Server::start();
    let script =
        "curl -s -H \"Authorization: $API_KEY\" 'https://api.test/echo/utf16{le,be}' | tr -d '\\0'";
    let echo = format!("<{}|>", "*".repeat(SECRET.len()));
    Trial::new(STAND_IN).against(&server).sh(script).prints(&echo.repeat(2));
}

#[test]
fn a_short_value_works_stays_out_and_its_scrubbing_is_told() {
    let server = Server::start();
    let trial = Trial::new(STAND_IN).against(&server);
    trial.put("$OWN/api", json!({"data": {"key": "abc123"}}));
    let ran = trial.sh("curl -s \"https://api.test/echo?$API_KEY\" https://api.test/echo?abc1234");
    let ran = ran.prints("<|******><|******4>").tells("so short a value");
    assert!(ran.stderr.matches("overwritten").count() == 1 && !ran.stderr.contains("abc123"));
    assert_eq!(trial.blocked()["echo from api.test"], 2);
}

#[test]
fn a_link_that_holds_the_value_can_be_followed() {
    let server = Server::start();
    let trial = Trial::new(STAND_IN).against(&server);
    for value in ["abc123", "twenty-characters-20", SECRET] {
        trial.put("$OWN/api", json!({"data": {"key": value}}));
        trial.sh("curl -sL \"https://api.test/redirect?/page?k=$API_KEY\"").prints("ok");
        let target = server.seen().pop().unwrap().target;
        assert_eq!(url::form_urlencoded::parse(target.as_bytes()).last().unwrap().1, value);
    }
    trial.put("$OWN/api", json!({"data": {"key": "twenty-characters-20"}}));
    trial.sh("test $(curl -s https://api.test/echo?$API_KEY) = \"<|$API_KEY>\"").exits(0);
}
