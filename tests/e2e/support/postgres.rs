//! A database of its own on the PostgreSQL server that `scripts/test` starts.

use std::process::Command;

use url::Url;

use super::{Outcome, Run};

pub struct Postgres {
    pub url: Url,
    pub name: String,
}

fn server() -> Url {
    let url = std::env::var("SKILLKEY_TEST_POSTGRES");
    url.expect("SKILLKEY_TEST_POSTGRES is not set: run the tests with scripts/test")
        .parse()
        .unwrap()
}

impl Postgres {
    pub fn create() -> Self {
        let (mut url, name) =
            (server(), format!("skillkey_{}", skillkey::secret::random_hex::<6>()));
        // Like most servers' default, this order passes over punctuation.
        let order = "TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en-u-ka-shifted'";
        Self::psql(&url, &format!("CREATE DATABASE {name} {order}")).exits(0);
        url.set_path(&name);
        Self { url, name }
    }

    pub fn psql(url: &Url, sql: &str) -> Outcome {
        Command::new("psql").args(["-XAtq", "-v", "ON_ERROR_STOP=1", "-c", sql, url.as_str()]).run()
    }

    /// Ends its connections and refuses new ones, or allows them again.
    pub fn set_reachable(&self, reachable: bool) {
        let name = &self.name;
        Self::psql(&server(), &format!("ALTER DATABASE {name} ALLOW_CONNECTIONS {reachable}"))
            .exits(0);
        let end = format!(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{name}' AND NOT {reachable}"
        );
        Self::psql(&server(), &end).exits(0);
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        Self::psql(&server(), &format!("DROP DATABASE {} WITH (FORCE)", self.name));
    }
}
