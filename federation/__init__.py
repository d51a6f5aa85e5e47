"""Federated training inside Lightning. A round's whole path is `server.Server.run_round`."""
