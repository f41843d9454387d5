"""`VendorHosts`, which keeps the state of one made-up subscription and answers for its hosts."""

import ssl
import threading
import time
from collections.abc import Callable
from typing import Self
from urllib.parse import urlsplit

from hmz_testkit.model import ModelRequest, Reply
from hmz_testkit.model._api_formats import api_format_for
from hmz_testkit.sealed import Sealed
from hmz_testkit.vendors._proxy import Proxy
from hmz_testkit.vendors._vendor import Vendor

_TOKEN_SECONDS = 10 * 24 * 3600
# Cloud SDKs inside the CLIs would look for their metadata servers without using the proxy.
_NO_METADATA = {"AWS_EC2_METADATA_DISABLED": "true", "METADATA_SERVER_DETECTION": "none"}
_BAD_TOKEN = Reply.json(
    {"type": "error", "error": {"type": "authentication_error", "message": "Token has expired."}},
    401,
)


class VendorHosts:
    """Becomes the sealed environment's proxy, inside a `with` block, and forwards nothing.

    It answers for the hosts of the vendor that is signed in and for the scripted model's own
    address, and refuses all others. Model requests get the scripted model.

    Attributes:
        paths: The host and path of every request served, oldest first.
        refused_hosts: Every other host that was asked for, with its port unless that is 443.
        renewals: How many tokens the token endpoint has issued.
        token_failures: How many more requests the token endpoint answers with a 503.
        limit_resets_at: Until this Unix time, model requests get the vendor's usage limit.
        missing_models: The models that the plan lacks.
        fail: Returns a reply to send in place of the model's, or None.
    """

    def __init__(self, sealed: Sealed) -> None:
        # Imported here, so that a suite that signs nothing in does not need it installed.
        import trustme

        self.paths: list[str] = []
        self.refused_hosts: list[str] = []
        self.renewals = 0
        self.token_failures = 0
        self.limit_resets_at: int | None = None
        self.missing_models: set[str] = set()
        self.fail: Callable[[ModelRequest], Reply | None] = lambda request: None
        self._sealed = sealed
        self._model_host = urlsplit(sealed.model.url).netloc
        self._authority = trustme.CA()
        self._vendor: Vendor | None = None
        self._valid_tokens: set[str] = set()
        self._is_revoked = False
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        self._proxy = Proxy(self)
        authority = self._sealed.home / "vendor-hosts.pem"
        self._authority.cert_pem.write_to_path(authority)
        proxies = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), self.url)
        self._sealed.export(
            **proxies,
            **{name.upper(): url for name, url in proxies.items()},
            **dict.fromkeys(("NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE"), str(authority)),
            **_NO_METADATA,
        )
        return self

    def __exit__(self, *_: object) -> None:
        self._proxy.close()

    @property
    def url(self) -> str:
        """The proxy's URL."""
        return self._proxy.url

    def sign_in(self, vendor: Vendor, *, expired: bool = False) -> None:
        """Replace the CLI's API key with a subscription's login, which may need renewing."""
        self._vendor, self._is_revoked = vendor, False
        expires_at = int(time.time()) + (-3600 if expired else _TOKEN_SECONDS)
        token = vendor.new_token(expires_at)
        self._valid_tokens = set() if expired else {token}
        self._sealed.unset(*vendor.api_key_variables)
        self._sealed.configure(vendor.login(token, expires_at))

    def revoke_tokens(self) -> None:
        """Answer every token issued so far with a 401, so that the CLI must renew its login."""
        self._valid_tokens.clear()

    def revoke_login(self) -> None:
        """Revoke the tokens and refuse to renew them, as when the user signs out elsewhere."""
        self._is_revoked = True
        self.revoke_tokens()

    def admits(self, host: str) -> bool:
        """Return True if `host` is served. Otherwise add it to `refused_hosts`."""
        if host == self._model_host or (self._vendor and host in self._vendor.hosts):
            return True
        self.refused_hosts.append(host)
        return False

    def tls(self, host: str) -> ssl.SSLContext:
        """Return a server context with a certificate for `host` that the sealed CLIs trust."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._authority.issue_cert(host).configure_cert(context)
        return context

    def answer(self, host: str, path: str, read: Callable[[], ModelRequest]) -> Reply:
        """Return the reply to a request for a host that is served. `read` parses its JSON."""
        self.paths.append(host + path)
        vendor = self._vendor
        if vendor is None or host == self._model_host:
            return self._sealed.model.answer(read())
        if path.endswith("/oauth/token"):
            return self._renew(vendor)
        if api_format_for(path):
            request = read()
            return self._refusal(vendor, request) or self._sealed.model.answer(request)
        page = vendor.page(path, self._current_limit())
        return Reply.json({"error": "not found"}, 404) if page is None else Reply.json(page)

    def _renew(self, vendor: Vendor) -> Reply:
        token = vendor.new_token(int(time.time()) + _TOKEN_SECONDS)
        with self._lock:
            if self.token_failures > 0:
                self.token_failures -= 1
                return Reply.json({"error": "temporarily_unavailable"}, 503)
            if self._is_revoked:
                return Reply.json({"error": "invalid_grant"}, 400)
            self.renewals += 1
            self._valid_tokens.add(token)
        return Reply.json(
            {
                "access_token": token,
                "id_token": token,
                "refresh_token": f"made-up-refresh-{self.renewals}",
                "token_type": "Bearer",
                "scope": "user:inference user:profile",
                "expires_in": _TOKEN_SECONDS,
            }
        )

    def _refusal(self, vendor: Vendor, request: ModelRequest) -> Reply | None:
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        if token not in self._valid_tokens:
            return _BAD_TOKEN
        if request.model in self.missing_models:
            return vendor.missing_model(request.model)
        if resets_at := self._current_limit():
            return vendor.usage_limit(resets_at)
        return self.fail(request)

    def _current_limit(self) -> int | None:
        resets_at = self.limit_resets_at
        return resets_at if resets_at and time.time() < resets_at else None
