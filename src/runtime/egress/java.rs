//! Java reads no PEM file and no variable, only its own key store.

use std::fs;
use std::path::PathBuf;

use rustls::pki_types::CertificateDer;

/// Where Debian's and Red Hat's builds of Java find their roots.
const STORES: [&str; 2] = ["/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts"];
const JKS_VERSION_2: &[u8] = b"\xfe\xed\xfe\xed\0\0\0\x02";
const TRUSTED_CERTIFICATE: &[u8] = b"\0\0\0\x02";

/// The system's store with `added` in it. Java checks a store's final digest only if it is given a
/// password, which for this store it is not.
pub(super) fn store_with(added: &[&CertificateDer]) -> Option<(PathBuf, Vec<u8>)> {
    let (path, old) = STORES.into_iter().find_map(|path| Some((path, fs::read(path).ok()?)))?;
    let (count, entries) = old.strip_prefix(JKS_VERSION_2)?.split_first_chunk()?;
    let count = u32::from_be_bytes(*count).checked_add(added.len().try_into().ok()?)?;
    let mut store = [JKS_VERSION_2, &count.to_be_bytes()].concat();
    for (index, certificate) in added.iter().enumerate() {
        let (alias, date) = (text(&format!("skillkey-{index}")), [0; 8]);
        let length = u32::try_from(certificate.len()).ok()?.to_be_bytes();
        store.extend(
            [TRUSTED_CERTIFICATE, &alias, &date, &text("X.509"), &length, certificate].concat(),
        );
    }
    store.extend(entries);
    Some((path.into(), store))
}

fn text(short: &str) -> Vec<u8> {
    [&[0, short.len() as u8], short.as_bytes()].concat()
}
