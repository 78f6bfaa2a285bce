//! The one type that holds a token, a key or a secret value.

use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{fmt, fs};

use rand_core::{OsRng, RngCore};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Deserializer, Serializer};

use crate::text::{BOM, Invalid};

/// Many times the size of a bundle of all public roots.
const MAX_FILE_BYTES: u64 = 4 << 20;

/// Wiped on drop, redacted in `Debug`, and without `Display` or `Serialize`, so that every place
/// where it leaves the process says [`Secret::expose`] or `Secret::send`.
#[derive(Clone)]
pub struct Secret(SecretString);

impl Secret {
    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }

    pub(crate) fn fits_a_header(&self) -> bool {
        self.expose().bytes().all(|byte| byte.is_ascii_graphic())
    }

    /// For `#[serde(serialize_with)]` on the few wire types whose job is to hand a secret over.
    pub(crate) fn send<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.expose())
    }
}

impl From<String> for Secret {
    fn from(value: String) -> Self {
        Self(value.into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[secret]")
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self::from)
    }
}

/// For settings, keys and certificates, whose path may by mistake name a log or a device.
pub(crate) fn read_small(file: &Path) -> Result<Vec<u8>, Invalid> {
    let read = || {
        let file = fs::File::open(file)?;
        // A buffer that grows would leave copies behind.
        let mut bytes = Vec::with_capacity(file.metadata()?.len().min(MAX_FILE_BYTES) as usize);
        if file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
            let limit = MAX_FILE_BYTES >> 20;
            return Err(io::Error::other(format!("it is over the limit of {limit} MB")));
        }
        Ok(bytes)
    };
    read().map_err(|error| Invalid(format!("cannot read {}: {error}", file.display())))
}

pub(crate) fn read_secret(file: &Path) -> Result<Secret, Invalid> {
    let text = String::from_utf8(read_small(file)?).map(Secret::from);
    let text =
        text.map_err(|_| Invalid(format!("cannot read {}: it is not UTF-8", file.display())))?;
    Ok(text.expose().trim_start_matches(BOM).trim_end().to_owned().into())
}

/// For a long-lived secret, which every user of the machine must not be able to read.
pub(crate) fn read_private(file: &Path) -> Result<Secret, Invalid> {
    if fs::metadata(file).is_ok_and(|it| it.permissions().mode() & 0o007 != 0) {
        let file = file.display();
        return Err(Invalid(format!("{file} is open to every user: run `chmod o= {file}`")));
    }
    read_secret(file)
}

/// `N` bytes from the operating system's generator, as lower-case hex.
#[doc(hidden)]
pub fn random_hex<const N: usize>() -> String {
    let mut bytes = [0; N];
    OsRng.fill_bytes(&mut bytes);
    hex::encode(bytes)
}
