"""What the library knows of other people's trainers and of their files."""
