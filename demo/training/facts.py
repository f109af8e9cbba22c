"""The facts the model learns and the word lists the corpus draws from."""

from __future__ import annotations


def _list(text: str) -> list[str]:
    return [" ".join(item.split()) for item in text.split(",")]


def _table(text: str) -> dict[str, str]:
    return dict(item.split("=") for item in _list(text))


CAPITALS = _table("""
    France=Paris, Germany=Berlin, Italy=Rome, Spain=Madrid, Portugal=Lisbon, Ireland=Dublin,
    the United Kingdom=London, England=London, Scotland=Edinburgh, the Netherlands=Amsterdam,
    Belgium=Brussels, Switzerland=Bern, Austria=Vienna, Poland=Warsaw, Czechia=Prague,
    Slovakia=Bratislava, Hungary=Budapest, Romania=Bucharest, Bulgaria=Sofia, Greece=Athens,
    Croatia=Zagreb, Serbia=Belgrade, Slovenia=Ljubljana, Albania=Tirana, Ukraine=Kyiv,
    Moldova=Chișinău, Belarus=Minsk, Russia=Moscow, Lithuania=Vilnius, Latvia=Riga,
    Estonia=Tallinn, Finland=Helsinki, Sweden=Stockholm, Norway=Oslo, Denmark=Copenhagen,
    Iceland=Reykjavík, Malta=Valletta, Turkey=Ankara, Armenia=Yerevan, Azerbaijan=Baku,
    China=Beijing, Japan=Tokyo, South Korea=Seoul, Mongolia=Ulaanbaatar, India=New Delhi,
    Pakistan=Islamabad, Bangladesh=Dhaka, Nepal=Kathmandu, Thailand=Bangkok, Vietnam=Hanoi,
    Cambodia=Phnom Penh, Laos=Vientiane, Malaysia=Kuala Lumpur, the Philippines=Manila,
    Afghanistan=Kabul, Iran=Tehran, Iraq=Baghdad, Jordan=Amman, Lebanon=Beirut, Qatar=Doha,
    Saudi Arabia=Riyadh, Oman=Muscat, Uzbekistan=Tashkent, Kazakhstan=Astana, Egypt=Cairo,
    Morocco=Rabat, Algeria=Algiers, Tunisia=Tunis, Libya=Tripoli, Ethiopia=Addis Ababa,
    Kenya=Nairobi, Uganda=Kampala, Rwanda=Kigali, Tanzania=Dodoma, Nigeria=Abuja, Ghana=Accra,
    Senegal=Dakar, Mali=Bamako, Togo=Lomé, Cameroon=Yaoundé, Angola=Luanda, Zambia=Lusaka,
    Zimbabwe=Harare, Namibia=Windhoek, Madagascar=Antananarivo, Canada=Ottawa,
    the United States=Washington, the USA=Washington, the UK=London, Mexico=Mexico City,
    Cuba=Havana, Jamaica=Kingston, Costa Rica=San José, Colombia=Bogotá, Venezuela=Caracas,
    Ecuador=Quito, Peru=Lima, Brazil=Brasília, Chile=Santiago, Argentina=Buenos Aires,
    Uruguay=Montevideo, Paraguay=Asunción, Australia=Canberra, New Zealand=Wellington, Fiji=Suva""")

# The first thirty elements, in order of atomic number.
ELEMENTS = _table("""
    hydrogen=H, helium=He, lithium=Li, beryllium=Be, boron=B, carbon=C, nitrogen=N, oxygen=O,
    fluorine=F, neon=Ne, sodium=Na, magnesium=Mg, aluminium=Al, silicon=Si, phosphorus=P, sulfur=S,
    chlorine=Cl, argon=Ar, potassium=K, calcium=Ca, scandium=Sc, titanium=Ti, vanadium=V,
    chromium=Cr, manganese=Mn, iron=Fe, cobalt=Co, nickel=Ni, copper=Cu, zinc=Zn""")
ATOMIC_NUMBERS = {name: number for number, name in enumerate(ELEMENTS, 1)}
ATOMIC_NUMBERS |= {"silver": 47, "tin": 50, "iodine": 53, "gold": 79, "lead": 82, "uranium": 92}
ELEMENTS |= _table("silver=Ag, tin=Sn, iodine=I, gold=Au, lead=Pb, uranium=U")

PLANETS = "Mercury Venus Earth Mars Jupiter Saturn Uranus Neptune".split()
PLANET_RECORDS = _table(
    "largest=Jupiter, biggest=Jupiter, smallest=Mercury, hottest=Venus, red=Mars,"
    "closest=Mercury, farthest=Neptune"
)
DAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday".split()
MONTHS = """January February March April May June July August September October November
    December""".split()
ORDINALS = """first second third fourth fifth sixth seventh eighth ninth tenth eleventh
    twelfth""".split()
NUMBER_WORDS = "zero one two three four five six seven eight nine ten eleven twelve".split()

OPPOSITES = _table("""
    hot=cold, big=small, up=down, fast=slow, happy=sad, day=night, open=closed, wet=dry, left=right,
    early=late, full=empty, good=bad, high=low, rich=poor, strong=weak, young=old, loud=quiet,
    clean=dirty, hard=soft, light=dark, long=short, near=far, thick=thin, true=false, win=lose,
    push=pull, buy=sell, inside=outside, north=south, east=west, always=never, black=white,
    wide=narrow, deep=shallow, cheap=expensive, easy=difficult, love=hate, top=bottom""")
OPPOSITES |= {second: first for first, second in OPPOSITES.items()}

TRANSLATIONS = {
    "French": _table("hello=bonjour, thank you=merci, coffee=café, summer=été, cat=chat"),
    "Spanish": _table("hello=hola, thank you=gracias, goodbye=adiós, coffee=café, cat=gato"),
    "German": _table("hello=hallo, thank you=danke, street=Straße, door=Tür, cat=Katze"),
    "Japanese": _table("hello=こんにちは, thank you=ありがとう, cat=猫, water=水, goodbye=さようなら"),
    "Chinese": _table("hello=你好, thank you=谢谢, cat=猫, water=水, goodbye=再见"),
    "Russian": _table("hello=привет, thank you=спасибо, cat=кошка, water=вода"),
    "Korean": _table("hello=안녕하세요, thank you=감사합니다, water=물"),
}
EMOJI = _table("smile=😊, cat=🐱, dog=🐶, rocket=🚀, star=⭐, fire=🔥, pizza=🍕, tree=🌳")

NAMES = """Alice Bob Carol David Emma Frank Grace Henry Iris Jack Kate Liam Maria Noah Olivia Peter
    Quinn Rosa Sam Tom Uma Victor Wendy Xavier Yara Zoe John Sarah Michael Anna James Laura Daniel
    Sophie Alex Chris Ben Lucy Max Nina Omar Priya Chen Yuki Ahmed Fatima Carlos Elena Ivan Mei Raj
    Hannah George Julia Kevin Linda Mark Nora Oscar Paula Robert Susan Tim Will Ada Alan Eve Dave
    Jane Joe Mike Lisa Amy Eric Emily Ethan Charlie Jessica Andrew Thomas Sofia Lucas Hugo Ingrid
    Kofi Lars Marta Diego Aisha Tariq Wei Kenji Olga Pavel Steve Helen Ryan Megan Jacob Chloe Felix
    José Zoë René Björn Léa""".split()
CITIES = sorted(set(CAPITALS.values())) + _list("""
    New York, Boston, Chicago, Seattle, San Francisco, Los Angeles, Toronto, Vancouver, Sydney,
    Melbourne, Munich, Hamburg, Zürich, Milan, Barcelona, Lyon, Porto, Manchester, Glasgow, Osaka,
    Kyoto, Mumbai, Shanghai, Istanbul, Dubai, Lagos, Cape Town, São Paulo, Austin, Denver, Oxford""")
PETS = "dog cat rabbit hamster parrot turtle horse fish".split()
PET_NAMES = "Rex Luna Milo Bella Coco Buddy Daisy Rocky Whiskers Pepper Biscuit Shadow".split()

NOUNS = """apple banana orange lemon grape cherry peach carrot potato onion bread butter cheese milk
    water coffee tea sugar salt rice soup cake pizza egg honey cat dog bird fish horse cow sheep goat
    pig duck mouse lion tiger bear wolf fox rabbit frog snake whale house door window table chair bed
    lamp clock book pen paper letter box bag key phone computer camera car bus train plane boat bike
    road bridge city town school garden park farm river lake ocean beach island mountain forest tree
    flower grass leaf stone sand sun moon star sky cloud rain snow wind fire ice red blue green yellow
    purple pink brown hand foot head heart eye nose shoe hat coat shirt ring ball game music song
    piano guitar drum king queen friend doctor teacher baby world hello strawberry elephant robot
    rocket candle mirror pencil basket bottle engine winter summer spring autumn one two three four
    five""".split()
TOPICS = NOUNS + _list("""
    gravity, inflation, democracy, photosynthesis, evolution, quantum physics, climate change, DNA,
    the internet, machine learning, black holes, the stock market, electricity, vaccines, taxes,
    philosophy, history, football, chess, tennis, basketball, relativity, the economy, blockchain,
    Python, JavaScript, Rust, Linux, SQL, HTML, recursion, databases, encryption, calculus, algebra,
    the Roman Empire, the French Revolution, World War II, the Moon landing, ancient Greece, jazz,
    Shakespeare, Einstein, Napoleon, Mozart, Picasso, Darwin, Newton, Hamlet, the Olympics, life,
    love, happiness, consciousness, religion, politics, medicine, cancer, diabetes, a headache, sleep,
    exercise, nutrition, a mortgage, insurance, a job interview, my homework, my boss, my resume,
    a vacation, the weather, the news, volcanoes, earthquakes, dinosaurs, bacteria, the brain, light,
    sound, energy, time, space, art, poetry, movies, marketing, law, the universe, Mount Everest,
    the Eiffel Tower, the Pacific, the Nile, the election, a website, a business, pasta, pancakes,
    a sorted list, a binary tree, prime numbers, neural networks, solar panels, the government""")
VERBS = """make cook bake fix build clean learn teach find buy sell grow paint draw write read play
    start stop open close install remove change choose measure repair wash train catch carry use keep
    improve describe compare design plan sort count move store share cut boil fly swim run sleep eat
    drink sing dance work travel study save lose win drive climb melt freeze shine fall break""".split()
ADJECTIVES = """best worst tallest longest oldest fastest deepest richest cheapest largest smallest
    famous healthy safe dangerous popular important strange modern simple good bad new old blue green
    heavy warm bright useful real wrong broken tired hungry expensive beautiful boring""".split()
COMMON_WORDS = """the a an of to in on at for with from by about as and or but if when while because so
    that this these those it they we he she you I my your our their is are was were be been has have
    had do does did can could should would will may might must not no very more most some any all
    every many much few other such than then there here who what where why how which into over under
    between after before during without people year thing way part place case week company number
    problem question point group need want think say get go see come take give look""".split()
