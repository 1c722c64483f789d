"""A Fast DDS profile under which processes on one machine talk as separate machines would, with no multicast."""

from __future__ import annotations

from pathlib import Path

_PROFILE = """<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
<transport_descriptors><transport_descriptor>
  <transport_id>udp</transport_id><type>UDPv4</type><maxInitialPeersRange>{peers}</maxInitialPeersRange>
  <interfaceWhiteList><address>127.0.0.1</address></interfaceWhiteList>
</transport_descriptor>
<transport_descriptor><transport_id>shm</transport_id><type>SHM</type></transport_descriptor></transport_descriptors>
<participant profile_name="udp" is_default_profile="true"><rtps>
  <userTransports>{transports}</userTransports><useBuiltinTransports>false</useBuiltinTransports>
  <builtin>
    <metatrafficUnicastLocatorList><locator><udpv4><address>127.0.0.1</address></udpv4></locator>
    </metatrafficUnicastLocatorList>
    <initialPeersList><locator><udpv4><address>127.0.0.1</address></udpv4></locator></initialPeersList>
  </builtin>
</rtps></participant></profiles>"""


def udp_on_loopback(folder: Path, peers: int, shared_memory: bool = False) -> dict[str, str]:
    """Writes the profile into `folder`, and returns the environment variables that select it.

    Args:
        peers: A process looks only for this many, the first to start. It also finds those that look for it.
        shared_memory: Whether processes that both have it may use that too.
    """
    names = ("udp", "shm") if shared_memory else ("udp",)
    profile, transports = folder / f"{'-'.join(names)}.xml", (f"<transport_id>{name}</transport_id>" for name in names)
    profile.write_text(_PROFILE.format(peers=peers, transports="".join(transports)))
    return {"ROS_AUTOMATIC_DISCOVERY_RANGE": "SYSTEM_DEFAULT", "FASTRTPS_DEFAULT_PROFILES_FILE": str(profile)}
