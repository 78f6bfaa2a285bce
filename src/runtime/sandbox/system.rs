//! What every skill sees of the system.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::{getgid, getuid};

use super::HOME_DIR;

/// Programs and libraries. bubblewrap mounts these, since init needs them to start.
pub const FOLDERS: [&str; 7] = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store"];

pub const PATH: [&str; 5] = ["/usr/local/bin", "/usr/bin", "/bin", "/usr/sbin", "/sbin"];

/// Much else in /etc holds keys and passwords, which a run as root could read.
const SETTINGS: [&str; 24] = [
    "/etc/alternatives",
    "/etc/ca-certificates",
    "/etc/crypto-policies",
    "/etc/fonts",
    "/etc/ld.so.cache",
    "/etc/libreoffice",
    "/etc/localtime",
    "/etc/magic",
    "/etc/mime.types",
    "/etc/os-release",
    "/etc/pki/ca-trust",
    "/etc/pki/java",
    "/etc/pki/tls/cert.pem",
    "/etc/pki/tls/certs",
    "/etc/pki/tls/openssl.cnf",
    "/etc/pki/tls/openssl.d",
    "/etc/protocols",
    "/etc/services",
    "/etc/ssl/cert.pem",
    "/etc/ssl/certs",
    "/etc/ssl/openssl.cnf",
    "/etc/terminfo",
    "/etc/timezone",
    "/sys/devices/system/cpu",
];

/// The beginnings of names in /etc that runtimes need and that may end in a version.
const RUNTIME_SETTINGS: [&str; 6] = ["ImageMagick", "java", "perl", "php", "python", "texmf"];

/// Some of these do not exist.
pub fn settings() -> impl Iterator<Item = PathBuf> {
    let runtimes = fs::read_dir("/etc").into_iter().flatten().flatten().filter(|entry| {
        let name = entry.file_name();
        RUNTIME_SETTINGS.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()))
    });
    SETTINGS.iter().map(PathBuf::from).chain(runtimes.map(|entry| entry.path()))
}

pub fn holds(path: &Path) -> bool {
    FOLDERS.iter().any(|folder| path.starts_with(folder))
}

/// Stand-ins for the files that list the host's users and neighbours.
pub fn made_up_files() -> [(&'static str, String); 4] {
    let (user, group) = (getuid().as_raw(), getgid().as_raw());
    [
        ("/etc/passwd", format!("skill:x:{user}:{group}::{HOME_DIR}:/bin/sh\n")),
        ("/etc/group", format!("skill:x:{group}:\n")),
        ("/etc/hosts", "127.0.0.1 localhost skillkey\n::1 localhost\n".to_owned()),
        ("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n".to_owned()),
    ]
}
