"""What `PingingClient` needs of paho's private methods. If this fails, paho has changed."""

import socket

from duomic.outputs.mqtt.broker import BrokerSettings, configure, dial
from duomic.outputs.mqtt.pings import PingingClient
from rigs.broker import until

CONNACK, PINGREQ, PINGRESP = b"\x20\x02\0\0", b"\xc0\0", b"\xd0\0"


def test_pings_precede_their_messages_and_each_answer_is_numbered():
    with socket.create_server(("127.0.0.1", 0)) as server:
        broker = BrokerSettings(*server.getsockname(), protocol="3.1.1")
        client = configure(broker, "test", PingingClient)
        client.on_pong = (pongs := []).append
        dial(client, broker)
        with server.accept()[0] as peer:
            peer.recv(4096)
            assert (client.ping(), client.ping_and_publish("t", b"x")) == (1, 2)
            client.publish("t", b"y")
            expected = 2 * PINGREQ + b"\x30\x04\0\x01tx\x30\x04\0\x01ty"
            assert peer.recv(len(expected), socket.MSG_WAITALL) == expected
            peer.sendall(CONNACK + 2 * PINGRESP)
            until(lambda: client.loop_read() or len(pongs) == 2)
    assert pongs == [1, 2]
