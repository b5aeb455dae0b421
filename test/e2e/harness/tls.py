"""A private certificate authority for a receiver and its clients."""

import ssl

import trustme


class Authority:
    """The attributes are PEM files that the database server can read."""

    def __init__(self, installation):
        self._ca = trustme.CA()
        client = self._ca.issue_cert("client.test")
        directory = installation.make_directory("tls")
        self.ca_file = directory / "ca.pem"
        self.client_cert_file = directory / "client.pem"
        self.client_key_file = directory / "client.key"
        self._ca.cert_pem.write_to_path(self.ca_file)
        client.cert_chain_pems[0].write_to_path(self.client_cert_file)
        client.private_key_pem.write_to_path(self.client_key_file)
        installation.hand_over(directory)

    def server_context(self, names, require_client_cert):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._ca.issue_cert(*names).configure_cert(context)
        if require_client_cert:
            self._ca.configure_trust(context)
            context.verify_mode = ssl.CERT_REQUIRED
        return context
