//! One `skillkey serve` process.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::Mutex;

use rustix::process::Signal;

use super::{BINARY, Process, Run, wait_for};

pub struct Broker {
    /// Such as `http://127.0.0.1:40000`. It stays the same across restarts.
    pub address: String,
    config: PathBuf,
    log: PathBuf,
    process: Mutex<Process>,
}

impl Broker {
    pub fn start(config: &Path, log: PathBuf) -> Self {
        // An address of its own, so that no other test takes its port while it is down.
        let [a, b] = hex::decode(skillkey::secret::random_hex::<2>()).unwrap()[..] else {
            unreachable!()
        };
        Self::start_at(config, log, &format!("127.77.{a}.{}:0", b.clamp(1, 254)))
    }

    pub fn start_at(config: &Path, log: PathBuf, listen: &str) -> Self {
        let (process, address) = launch(config, &log, listen);
        Self { address, config: config.into(), log, process: Mutex::new(process) }
    }

    /// As `kill -9` does.
    pub fn kill(&self) {
        self.process.lock().unwrap().kill();
    }

    pub fn signal(&self, signal: Signal) {
        self.process.lock().unwrap().signal(signal);
    }

    pub fn wait(&self) -> ExitStatus {
        wait_for("the broker exits", || self.process.lock().unwrap().0.try_wait().unwrap())
    }

    pub fn pid(&self) -> u32 {
        self.process.lock().unwrap().0.id()
    }

    pub fn restart(&self) {
        self.kill();
        let listen = self.address.trim_start_matches("http://");
        *self.process.lock().unwrap() = launch(&self.config, &self.log, listen).0;
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let notable: Vec<_> = log.lines().filter(|line| !line.contains("\"INFO\"")).collect();
            eprintln!(
                "The broker's last warnings:\n{}",
                notable[notable.len().saturating_sub(15)..].join("\n")
            );
        }
    }
}

fn launch(config: &Path, log: &Path, listen: &str) -> (Process, String) {
    let file = File::options().create(true).append(true).open(log).unwrap();
    let earlier = file.metadata().unwrap().len() as usize;
    let mut process = Command::new(BINARY)
        .env_clear()
        .args(["serve", "--listen", listen, "--config"])
        .arg(config)
        .stderr(file)
        .start();
    let address = wait_for("the broker listens", || {
        let (has_exited, log) = (process.has_exited(), fs::read_to_string(log).unwrap());
        assert!(!has_exited, "the broker did not start: {}", &log[earlier..]);
        Some(log[earlier..].split_once("listening on ")?.1.split_once(['"', '\n'])?.0.to_owned())
    });
    (process, address)
}
