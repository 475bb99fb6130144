from streamkit.command import main

main()
