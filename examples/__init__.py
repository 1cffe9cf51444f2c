"""This file must stay: Opacus installs a package of the same name, which would hide a folder without it."""
