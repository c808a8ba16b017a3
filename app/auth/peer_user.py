"""Identifies the OS user at the client end of a loopback TCP connection."""

import os
import socket
import struct
import sys
from contextlib import suppress
from ipaddress import ip_address

import psutil

type Address = tuple[str, int]

# See sock_diag(7): `nlmsghdr` followed by `inet_diag_req_v2` or `inet_diag_msg`.
_REQUEST = struct.Struct("=IHH8xBB2xI2s2s16s16s4x8s")
_RESPONSE = struct.Struct("=4xH10xxB62xII")
_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_NLM_F_REQUEST = 1
_ALL_STATES = 0xFFFFFFFF
_NO_COOKIE = b"\xff" * 8
_TCP_ESTABLISHED = 1


def is_own_user(client: Address, server: Address) -> bool:
    """Return whether this process's user holds the connection's open client socket. False if unknown."""
    uid = _query_socket_uid(client, server)
    return _search_own_processes(client, server) if uid is None else uid == os.geteuid()


def _query_socket_uid(client: Address, server: Address) -> int | None:
    """Ask the Linux kernel for the client socket's owner, in constant time. None if it does not say."""
    if sys.platform == "linux":
        source, destination = ip_address(client[0]), ip_address(server[0])
        request = _REQUEST.pack(
            *(_REQUEST.size, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST),
            *(socket.AF_INET if source.version == 4 else socket.AF_INET6, socket.IPPROTO_TCP, _ALL_STATES),
            *(client[1].to_bytes(2), server[1].to_bytes(2), source.packed, destination.packed, _NO_COOKIE),
        )
        with (
            suppress(OSError, struct.error),
            socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as netlink,
        ):
            netlink.send(request)
            response = netlink.recv(4096, socket.MSG_DONTWAIT)
            message_type, state, uid, inode = _RESPONSE.unpack_from(response)
            # The kernel reports uid 0 for a closed socket, whoever owned it.
            if message_type == _SOCK_DIAG_BY_FAMILY and state == _TCP_ESTABLISHED and inode:
                return int(uid)
    return None


def _search_own_processes(client: Address, server: Address) -> bool:
    """Look for the client socket in this user's processes, newest first. macOS has no direct query."""
    for pid in reversed(psutil.pids()):
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if process.uids().effective == os.geteuid() and any(
                [(host.removeprefix("::ffff:"), port) for host, port in (tcp.laddr, tcp.raddr)]
                == [client, server]
                for tcp in process.net_connections("tcp")
                if tcp.raddr
            ):
                return True
    return False
