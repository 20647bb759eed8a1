"""E-mail messages (RFC 5322 with MIME)."""

import email.policy
import io
import mimetypes
import re
from collections.abc import Iterator
from contextlib import suppress
from email.errors import MessageError
from email.message import EmailMessage
from email.parser import BytesParser
from functools import partial
from itertools import groupby
from typing import cast

from polyspan.core.errors import DataError, summarize_error
from polyspan.formats.readers.archive import Member
from polyspan.formats.readers.blocks import Boundary, ExtractedText, TextBuilder
from polyspan.formats.readers.html import extract_html_text, find_codec, find_declared_codec

MAX_HEADER_BYTES = 100_000
MAX_MIME_HEADER_BYTES = 10_000

_ADDRESS_HEADERS = ("From", "Reply-To", "To", "Cc", "Bcc")
_BODY_TYPES = ("text/plain", "text/html", "text/rfc822-headers")
_SIGNATURE_SUBTYPES = ("pkcs7-signature", "x-pkcs7-signature", "pgp-signature")
_ENCRYPTED_SUBTYPES = ("encrypted", "pkcs7-mime", "x-pkcs7-mime")


class _BoundedPolicy(email.policy.EmailPolicy):
    """Refuses long headers, which the standard library parses in superlinear time."""

    def header_source_parse(self, sourcelines: list[str]) -> tuple[str, str]:
        """Return the name and value of the header `sourcelines`.

        Raise DataError if it is too long.
        """
        name, value = super().header_source_parse(sourcelines)
        limit = MAX_MIME_HEADER_BYTES if name.lower().startswith("content-") else MAX_HEADER_BYTES
        if len(value) > limit:
            raise DataError(f"the {name} header exceeds the limit of {limit:,} bytes. Shorten it.")
        return name, value


def extract_mail_text(data: bytes, encoding: str | None) -> tuple[ExtractedText, list[Member]]:
    """Return the subject, addresses, date and body of the message `data`, and its attachments.

    `encoding` is the codec of the parts that declare no charset; the default is UTF-8.
    """
    try:
        parser = BytesParser(policy=_BoundedPolicy())
        message = cast(EmailMessage, parser.parsebytes(data.lstrip()))
        if not message.keys():
            raise DataError(
                "the file has no mail header. Save the message as .eml, or use --from text."
            )
        reader = _MessageReader(encoding or "utf-8")
        reader.add_headers(message)
        reader.add_part(message)
    except DataError:
        raise
    # The header parser raises built-in errors for some malformed values.
    except (MessageError, RecursionError, ValueError, LookupError, AttributeError) as error:
        raise DataError(
            f"the message is malformed ({summarize_error(error)}). "
            "Export it again, or use --from text."
        ) from None
    return ExtractedText(reader.builder.get_text(), None, reader.omissions), reader.attachments


class _MessageReader:
    """Collects the text and the attachments of a message's parts."""

    def __init__(self, default_codec: str) -> None:
        """Start with no text. `default_codec` decodes the parts that declare no charset."""
        self.builder = TextBuilder()
        self.attachments: list[Member] = []
        self.omissions: list[str] = []
        self._default_codec = default_codec

    def add_headers(self, message: EmailMessage) -> None:
        """Append the subject, address headers and date of `message` to the text, a row for each."""
        raw_headers = list(message.raw_items())
        for name in ("Subject", *_ADDRESS_HEADERS, "Date"):
            values = [value for key, value in raw_headers if key.lower() == name.lower() and value]
            if values and name != "Subject":
                self.builder.add_text(f"{name}:")
            for value in values:
                for text in self._decode_header(name, value):
                    self.builder.add_boundary(Boundary.CELL)
                    self.builder.add_text(text)
            self.builder.add_boundary(Boundary.ROW)

    def _decode_header(self, name: str, value: str) -> list[str]:
        """Return the raw `value` of the header `name` as decoded text.

        An address header gives a string for each address, and any other header a single string.
        """
        value = self._decode_bytes(value.encode("ascii", "surrogateescape"), self._default_codec)
        value = re.sub(r"[\r\n]", "", value)
        if name in _ADDRESS_HEADERS:
            header = email.policy.default.header_factory(name, value)
            addresses = getattr(header, "addresses", ())
            if addresses and all(address.domain for address in addresses):
                return [
                    f"{address.display_name} <{address.addr_spec}>"
                    if address.display_name
                    else address.addr_spec
                    for address in addresses
                ]
        return [str(email.policy.default.header_factory("Subject", value))]

    def add_part(self, part: EmailMessage) -> None:
        """Add the MIME `part` to the text or to the attachments, recursively.

        A forwarded message is added with its headers, and only the best of several alternatives.
        Signatures are skipped, and encrypted parts are noted in `omissions`.
        """
        subtype = part.get_content_subtype()
        if subtype in _ENCRYPTED_SUBTYPES:
            self.omissions.append(
                "the body is encrypted or wrapped in S/MIME. Save a decrypted copy of the message."
            )
        elif part.get_content_type() == "message/rfc822" and part.is_multipart():
            message = cast(EmailMessage, part.get_payload(0))
            self.add_headers(message)
            self.add_part(message)
        elif part.is_multipart():
            children = cast(list[EmailMessage], part.get_payload())
            if subtype == "alternative":
                self._add_best_alternative(children)
            else:
                for child in children:
                    self.add_part(child)
        elif subtype not in _SIGNATURE_SUBTYPES:
            self._add_leaf_part(part)

    def _add_best_alternative(self, alternatives: list[EmailMessage]) -> None:
        """Add the richest of `alternatives` that has text. RFC 2046 puts the richest last."""
        char_count = self.builder.char_count
        for part in reversed(alternatives):
            self.add_part(part)
            if self.builder.char_count > char_count:
                return

    def _add_leaf_part(self, part: EmailMessage) -> None:
        """Add the non-multipart `part` to the text if it is a body, or else to `attachments`.

        HTML is converted to text, plain text loses its ">" prefixes, and inline images are skipped.
        """
        data = cast(bytes, part.get_payload(decode=True) or b"")
        charset, content_type = part.get_content_charset(), part.get_content_type()
        # Mailers declare ASCII by default, whatever the bytes are.
        codec = None if charset in (None, "us-ascii") else find_codec(charset)
        if part.get_content_maintype() == "multipart":
            raise DataError(
                "the message's MIME boundary is missing. Export it again, or use --from text."
            )
        if content_type not in _BODY_TYPES or part.is_attachment() or part.get_filename():
            is_embedded_image = part.get_content_maintype() == "image" and not part.is_attachment()
            if not is_embedded_image:
                suffix = mimetypes.guess_extension(content_type) or ""
                name = part.get_filename() or f"attachment-{len(self.attachments) + 1}{suffix}"
                if codec and part.get_content_maintype() == "text":
                    # A byte order mark overrides any other declaration. Invalid bytes are
                    # reported when the attachment is read.
                    with suppress(UnicodeDecodeError):
                        data = data.decode(codec).removeprefix("\ufeff").encode("utf-8-sig")
                name = re.sub(r"[/\\]", "_", name).lstrip(".~$")  # not hidden once unpacked
                self.attachments.append(Member(name, len(data), partial(io.BytesIO, data)))
        elif content_type == "text/html":
            codec = codec or find_declared_codec(data) or self._default_codec
            self.builder.add_block(extract_html_text(self._decode_bytes(data, codec)))
        else:
            text = self._decode_bytes(data, codec or self._default_codec)
            is_flowed = str(part.get_param("format")).lower() == "flowed"
            wrap = "" if str(part.get_param("delsp")).lower() == "yes" else " "
            for block in _split_quotations(text):
                # RFC 3676: a line that ends with a space continues on the next line.
                unwrapped = re.sub(r"(?<!^--) \n(?!\n) ?", wrap, block, flags=re.M)
                self.builder.add_block((unwrapped if is_flowed else block).strip())

    @staticmethod
    def _decode_bytes(data: bytes, codec: str) -> str:
        """Return `data` decoded with `codec`, without a byte order mark, or raise DataError."""
        try:
            return data.decode(codec).removeprefix("\ufeff")
        except UnicodeDecodeError:
            raise DataError(
                f"a part of the message is not valid {codec.upper()}. Correct its charset or, if "
                "it declares none, name the encoding, as in --encoding cp1252."
            ) from None


def _split_quotations(text: str) -> Iterator[str]:
    """Yield each run of lines of `text` that has one quotation depth, without its ">" marks."""
    lines = re.findall(r"(?m)^((?:> ?)*)(.*)$", re.sub(r"\r\n?", "\n", text))
    for _, group in groupby(lines, key=lambda line: line[0].count(">")):
        yield "\n".join(content for _, content in group)
