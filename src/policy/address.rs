//! Which addresses a skill's connections may go to, whatever name led there.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{Ipv4Net, Ipv6Net};

use super::Denied;

const fn v4([a, b, c, d]: [u8; 4], bits: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, d), bits)
}

const fn v6([a, b]: [u16; 2], bits: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(a, b, 0, 0, 0, 0, 0, 0), bits)
}

/// IANA's special-purpose registry, multicast, and Azure's platform address, which looks public.
const SPECIAL_V4: [(Ipv4Net, &str); 16] = [
    (v4([0, 0, 0, 0], 8), "unspecified"),
    (v4([10, 0, 0, 0], 8), "private"),
    (v4([100, 64, 0, 0], 10), "private"),
    (v4([127, 0, 0, 0], 8), "loopback"),
    (v4([168, 63, 129, 16], 32), "a cloud's metadata address"),
    (v4([169, 254, 0, 0], 16), "link-local"),
    (v4([172, 16, 0, 0], 12), "private"),
    (v4([192, 0, 0, 0], 24), "reserved"),
    (v4([192, 0, 2, 0], 24), "reserved"),
    (v4([192, 88, 99, 0], 24), "reserved"),
    (v4([192, 168, 0, 0], 16), "private"),
    (v4([198, 18, 0, 0], 15), "reserved"),
    (v4([198, 51, 100, 0], 24), "reserved"),
    (v4([203, 0, 113, 0], 24), "reserved"),
    (v4([224, 0, 0, 0], 4), "multicast"),
    (v4([240, 0, 0, 0], 4), "reserved"),
];

const GLOBAL_V6: Ipv6Net = v6([0x2000, 0], 3);
/// Teredo with other protocols' ranges, documentation, 6to4, and documentation again.
const RESERVED_GLOBAL_V6: [Ipv6Net; 4] =
    [v6([0x2001, 0], 23), v6([0x2001, 0xdb8], 32), v6([0x2002, 0], 16), v6([0x3fff, 0], 20)];
const NAT64: Ipv6Net = v6([0x64, 0xff9b], 96);

/// Passes only addresses of the public internet.
pub fn judge_address(address: IpAddr) -> Result<(), Denied> {
    match special_use(address) {
        Some(kind) => Err(Denied::new(format!("it resolves to {address}, which is {kind}"))),
        None => Ok(()),
    }
}

fn special_use(address: IpAddr) -> Option<&'static str> {
    match address.to_canonical() {
        IpAddr::V4(ip) => SPECIAL_V4.iter().find(|(net, _)| net.contains(&ip)).map(|it| it.1),
        IpAddr::V6(ip) if NAT64.contains(&ip) => {
            let [.., a, b, c, d] = ip.octets();
            special_use([a, b, c, d].into())
        }
        IpAddr::V6(ip) if ip.is_loopback() => Some("loopback"),
        IpAddr::V6(ip) if ip.is_unique_local() => Some("private"),
        IpAddr::V6(ip) if ip.is_unicast_link_local() => Some("link-local"),
        IpAddr::V6(ip) => {
            let is_reserved = RESERVED_GLOBAL_V6.iter().any(|net| net.contains(&ip));
            (is_reserved || !GLOBAL_V6.contains(&ip)).then_some("reserved")
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn passes(address: &str) -> bool {
        judge_address(address.parse().unwrap()).is_ok()
    }

    #[test]
    fn special_addresses_are_refused() {
        let special = "0.0.0.0 0.1.2.3 10.0.0.1 10.255.255.255 100.64.0.0 100.100.100.200 \
            127.0.0.1 127.255.0.1 168.63.129.16 169.254.169.254 169.254.170.2 172.16.0.1 \
            172.31.255.255 192.0.0.192 192.0.2.1 192.168.1.1 198.19.0.1 224.0.0.1 255.255.255.255 \
            :: ::1 ::127.0.0.1 ::8.8.8.8 ::ffff:10.0.0.1 ::ffff:0:10.0.0.1 64:ff9b::169.254.169.254 \
            64:ff9b:1::1 100::1 2001::1 2001:db8::1 2002:7f00:1::1 3fff::1 fc00::1 fd00:ec2::254 \
            fe80::1 fec0::1 ff02::1";
        special.split(' ').for_each(|address| assert!(!passes(address), "{address}"));
    }

    #[test]
    fn their_public_neighbours_pass() {
        let public = "1.0.0.1 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 128.0.0.1 \
            169.255.0.1 172.15.255.255 172.32.0.0 192.169.0.1 198.20.0.1 223.255.255.255 \
            2001:200::1 2001:4860::1 2606:4700::1 64:ff9b::8.8.8.8";
        public.split(' ').for_each(|address| assert!(passes(address), "{address}"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn an_ipv4_address_fares_the_same_inside_an_ipv6_one(octets: [u8; 4]) {
            let ip = Ipv4Addr::from(octets);
            for wrapper in ["::ffff:", "64:ff9b::"] {
                prop_assert_eq!(passes(&format!("{wrapper}{ip}")), passes(&ip.to_string()));
            }
        }
    }
}
