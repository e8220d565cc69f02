"""Seeded texts that look like secrets to a log's redaction, and files that are not text."""

import json
import random
import struct
import zlib

PRIVATE_KEY = (
    "-----BEGIN OPENSSH PRIVATE KEY-----\n"
    + "b3BlbnNzaC1rZXktdjEAAAAABG5vbmUAAAAEbm9uZQAAAAAAAAABAAAAMwAAAAtzc2gtZW\n" * 3
    + "QyNTUxOQ==\n-----END OPENSSH PRIVATE KEY-----"
)


def harmless(seed, count):
    chance = random.Random(seed)

    def word():
        return "".join(chance.choices("abcdefghijklmnopqrstuvwxyz0123456789", k=chance.randint(6, 24)))

    def name():
        return chance.choice(["MAX_TOKENS", "API_KEY", "token", "password", "client_secret", "AUTH_MODE"])

    kinds = [
        lambda: '{"env":"MAX_TOKENS=4096","ok":true}',
        lambda: json.dumps({name(): word(), "n": chance.random(), "next": [f"{name()}={word()}"]}),
        lambda: json.dumps({"note": "MEDIA:/tmp/x.png", name(): word()}, indent=2),
        lambda: f"```python\n{name()} = os.environ['{name()}']\n\n\n\nsk_{word()} = sk-learn  # é\n```",
        lambda: f'curl -H "Authorization: Bearer ${name()}" https://api.test/v1?{name()}={word()}&page=2',
        lambda: f"export {name()}={word()}; psql postgres://app:{word()}@db/app",
        lambda: f"Call +{chance.randint(10**9, 10**13)} or +1 (415) 555-{chance.randint(1000, 9999)}.",
        lambda: f"commit {chance.randbytes(20).hex()}, task-{chance.randbytes(20).hex()}, ghp_{'x' * 36}",
        lambda: 'if a == "-----BEGIN RSA PRIVATE KEY-----" or b == "-----END RSA PRIVATE KEY-----": stop()',
        lambda: f"```\nMEDIA:/tmp/{word()}.png\n```\nmedia: /srv/{word()}.png\nMEDIA: none\n[[as_document]]",
    ]
    return [kinds[number % len(kinds)]() for number in range(count)]


def png(seed, side=300):
    """Noise, which does not compress: it takes more than one of the bridge's chunks."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    chance = random.Random(seed)
    rows = b"".join(b"\0" + chance.randbytes(3 * side) for _ in range(side))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def pdf(seed):
    stream = random.Random(seed).randbytes(50_000)
    return b"%PDF-1.4\n1 0 obj\n<< /Length 50000 >>\nstream\n" + stream + b"\nendstream\nendobj\n%%EOF\r\n"
