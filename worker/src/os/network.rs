//! Finds the address at which other machines reach this one, and the interface that has an address.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};

use if_addrs::get_if_addrs;

/// Returns the address from which this machine reaches the server at `host` and `port`. No packet is sent.
fn address_towards(host: &str, port: u16) -> Option<IpAddr> {
    (host, port).to_socket_addrs().ok()?.find_map(|server| {
        let any: IpAddr = match server {
            SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        let socket = UdpSocket::bind((any, 0)).ok()?;
        socket.connect(server).ok()?;
        Some(socket.local_addr().ok()?.ip())
    })
}

/// Returns the interface of the default route. Only Linux tells.
fn default_interface() -> Option<String> {
    #[cfg(target_os = "linux")]
    {
        let routes = procfs::net::route().ok()?.into_iter();
        let defaults = routes.filter(|route| route.mask.is_unspecified());
        Some(defaults.min_by_key(|route| route.metrics)?.iface)
    }
    #[cfg(not(target_os = "linux"))]
    None
}

/// Returns the address for other nodes: the one that reaches the NATS `server`. Where that is on loopback, as through
/// a tunnel, or where there is none, it is that of the default route, or of any other network, or else loopback's.
pub fn default_address(server: Option<(String, u16)>) -> IpAddr {
    let towards_server = server.and_then(|(host, port)| address_towards(&host, port));
    let of_an_interface = || {
        let default = default_interface();
        let interfaces = get_if_addrs().ok()?.into_iter();
        let outward = interfaces.filter(|it| !it.is_loopback() && !it.is_link_local());
        let best =
            outward.min_by_key(|it| (Some(&it.name) != default.as_ref(), it.ip().is_ipv6()))?;
        Some(best.ip())
    };
    towards_server
        .filter(|address| !address.is_loopback())
        .or_else(of_an_interface)
        .unwrap_or(Ipv4Addr::LOCALHOST.into())
}

/// Returns the name of this machine's interface that has `address`, which may be a host's name.
pub fn interface_with(address: &str) -> Option<String> {
    let resolved = (address, 0).to_socket_addrs().ok()?;
    let ips = Vec::from_iter(resolved.map(|it| it.ip()));
    let mut interfaces = get_if_addrs().ok()?.into_iter();
    Some(interfaces.find(|it| ips.contains(&it.ip()))?.name)
}
